# The HTTP server, as the library rota_http.
file(GLOB http_sources CONFIGURE_DEPENDS *.c)
add_library(rota_http STATIC ${http_sources})
target_link_libraries(rota_http PUBLIC rota_net)

# Where llhttp is not packaged as a library, node-llhttp has its C sources.
pkg_check_modules(LLHTTP QUIET IMPORTED_TARGET libllhttp>=8)
if(LLHTTP_FOUND)
  target_link_libraries(rota_http PUBLIC PkgConfig::LLHTTP)
  return()
endif()

find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/local/share /usr/share PATH_SUFFIXES llhttp)
find_path(LLHTTP_HEADER_DIR llhttp.h PATHS /usr/local/share /usr/share PATH_SUFFIXES include/llhttp)
if(NOT LLHTTP_SOURCE_DIR OR NOT LLHTTP_HEADER_DIR)
  message(FATAL_ERROR "The server needs llhttp 8 or later: libllhttp-dev, or else node-llhttp, as "
    "Debian names them. scripts/setup installs it. -DROTA_SERVER=OFF leaves the server out.")
endif()
set(llhttp_sources llhttp.c api.c http.c)
list(TRANSFORM llhttp_sources PREPEND ${LLHTTP_SOURCE_DIR}/)
set_source_files_properties(${llhttp_sources} PROPERTIES COMPILE_OPTIONS -w)
target_sources(rota_http PRIVATE ${llhttp_sources})
target_include_directories(rota_http SYSTEM PUBLIC ${LLHTTP_HEADER_DIR})
# Without this, version 8 does not check the line ends between chunks.
target_compile_definitions(rota_http PRIVATE LLHTTP_STRICT_MODE=1)
if(NOT SKBUILD)
  install(FILES ${LLHTTP_SOURCE_DIR}/../doc/node-llhttp/copyright RENAME copyright.llhttp TYPE DOC
    OPTIONAL)
endif()
