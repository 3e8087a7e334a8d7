# The gRPC server, as the library rota_grpc.
file(GLOB grpc_sources CONFIGURE_DEPENDS *.c)
add_library(rota_grpc STATIC ${grpc_sources})
target_link_libraries(rota_grpc PUBLIC rota_net PkgConfig::GRPC)
