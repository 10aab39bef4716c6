# A new pass needs no line here.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
launcher_layer(passes ${sources})
