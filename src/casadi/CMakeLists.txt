# CasADi opens it by its path, and nothing links to it.
add_library(rota_casadi MODULE external.c forms.c problem.c)
target_include_directories(rota_casadi PRIVATE ..)
target_link_libraries(rota_casadi PRIVATE rota_shared Threads::Threads)
set_target_properties(rota_casadi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  INSTALL_RPATH $ORIGIN)
install(TARGETS rota_casadi DESTINATION ${CMAKE_INSTALL_LIBDIR})
