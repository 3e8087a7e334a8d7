find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(rota_native MODULE
  arrays.c block.c call.c callee.c describe.c far_batcher.c files.c glue.c interrupts.c map.c
  mappers.c module.c params.c program.c quantize.c resident.c session.c show.c stacks.c task.c
  turns.c variants.c)
target_compile_definitions(rota_native PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(rota_native SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(rota_native PRIVATE rota_formats)
# Our copy of the runtime stays ours, whatever else the process loads.
target_link_options(rota_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(rota_native PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so)

add_dependencies(rota_native rota_worker)

add_library(many_cpus MODULE many_cpus.c)

if(SKBUILD)
  set_target_properties(rota_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS rota_native many_cpus DESTINATION rota)
else()
  set_target_properties(rota_native many_cpus PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/rota)
endif()
