launcher_layer(exec
  async.cpp compiled.cpp completion.cpp contents.cpp executor.cpp flow.cpp fused_form.cpp
  instance.cpp
  instance_pool.cpp job_run.cpp launch.cpp plan_cache.cpp pools.cpp reporter.cpp run.cpp
  schedule.cpp services.cpp stamp_costs.cpp tracer.cpp transfers.cpp tuner.cpp
  waiting_pool.cpp workers.cpp)
target_link_libraries(launcher_exec PRIVATE TBB::tbb)
