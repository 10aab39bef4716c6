launcher_layer(runtime async.cpp completion.cpp flow.cpp pools.cpp services.cpp transfers.cpp
                       waiting_pool.cpp workers.cpp)
target_link_libraries(launcher_runtime PRIVATE TBB::tbb)
