launcher_layer(program bindings.cpp cached_plan.cpp contents.cpp form.cpp instance.cpp
                       instance_arming.cpp instance_pool.cpp lookahead.cpp plan_cache.cpp)
