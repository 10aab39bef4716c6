launcher_layer(job dispatch.cpp dispatch_rounds.cpp executor.cpp job_impl.cpp loops.cpp
                   reporter.cpp request.cpp run.cpp)
