# What the transports share, as the library rota_net.
pkg_check_modules(NET REQUIRED IMPORTED_TARGET libevent_core openssl zlib)

file(GLOB net_sources CONFIGURE_DEPENDS *.c)
add_library(rota_net STATIC ${net_sources})
target_link_libraries(rota_net PUBLIC rota_formats rota_threads PkgConfig::NET)
