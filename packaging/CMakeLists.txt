# What a program builds against. Every path in these files is relative, so the tree can move.
include(CMakePackageConfigHelpers)

set(libraries rota_shared)
if(NOT SKBUILD) # it would need a jansson that the wheel does not give
  list(APPEND libraries rota_static)
endif()
install(TARGETS ${libraries} EXPORT rota INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rota TYPE INCLUDE)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/rota)
install(EXPORT rota NAMESPACE rota:: FILE rotaTargets.cmake DESTINATION ${package_directory})
file(RELATIVE_PATH from_package_to_commands ${CMAKE_INSTALL_FULL_LIBDIR}/cmake/rota
  ${CMAKE_INSTALL_FULL_BINDIR})
configure_file(rotaConfig.cmake.in rotaConfig.cmake @ONLY)
write_basic_package_version_file(rotaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rotaConfig.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/rotaConfigVersion.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH from_library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_link_flags " " private_libraries)
configure_file(rota.pc.in rota.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rota.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(SKBUILD)
  install(FILES _rota_command.py DESTINATION .)
  if(ROTA_BUNDLE_LIBRARIES)
    # auditwheel takes in only what something links to, and renames it. These empty libraries link
    # to the real ones and keep their names, and dlsym looks through them.
    file(CONFIGURE OUTPUT empty.c CONTENT "")
    foreach(name openblas libzip)
      add_library(rota_${name} MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
      target_link_options(rota_${name} PRIVATE LINKER:--no-as-needed)
      target_link_libraries(rota_${name} PRIVATE ${${name}_file})
      install(TARGETS rota_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR})
    endforeach()
    set_target_properties(rota_shared PROPERTIES INSTALL_RPATH $ORIGIN)
    set_target_properties(rota_worker PROPERTIES INSTALL_RPATH $ORIGIN/../../lib)
    set_target_properties(rota_cli rota_server PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  endif()
  return()
endif()

# These come from the command's own help, so the command has to run here.
if(ROTA_CLI AND (CMAKE_CROSSCOMPILING_EMULATOR OR NOT CMAKE_CROSSCOMPILING) AND NOT ROTA_SANITIZE)
  set(here ${CMAKE_CURRENT_BINARY_DIR})
  add_custom_command(OUTPUT rota.1 rota.bash rota.zsh
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/describe ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:rota_cli>
    DEPENDS describe describe.awk rota_cli $<TARGET_NAME_IF_EXISTS:rota_server> VERBATIM)
  add_custom_target(manual ALL DEPENDS rota.1 rota.bash rota.zsh)
  install(FILES ${here}/rota.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${here}/rota.bash RENAME rota
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  set(ROTA_ZSH_DIRECTORY ${CMAKE_INSTALL_DATADIR}/zsh/site-functions CACHE STRING
    "Where zsh looks for completions")
  install(FILES ${here}/rota.zsh RENAME _rota DESTINATION ${ROTA_ZSH_DIRECTORY})
endif()
install(FILES rota.service DESTINATION lib/systemd/system)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGING_INSTALL_PREFIX ${CMAKE_INSTALL_PREFIX})
set(CPACK_PACKAGE_CONTACT "The Rota contributors")
set(CPACK_PACKAGE_DESCRIPTION "Rota runs JAX functions and C kernels with no Python and no XLA.
This package has the command, the libraries and their headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# What is opened or run only when it is needed, which shlibdeps cannot see.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${libzip_package}")
if(CMAKE_CROSSCOMPILING)
  set(ROTA_PACKAGE_DEPENDS "" CACHE STRING "The packages of the libraries that are linked")
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ",${ROTA_PACKAGE_DEPENDS}")
  string(REGEX REPLACE ", *" ", " CPACK_DEBIAN_PACKAGE_DEPENDS "${CPACK_DEBIAN_PACKAGE_DEPENDS}")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libopenblas0)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "gcc | c-compiler, libjansson-dev, ocl-icd-libopencl1, etcd-server")
include(CPack)
