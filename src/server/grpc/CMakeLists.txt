# The protocol's messages as C, in the library rota_messages. The rest is part of rota-server.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/inference.pb-c)
add_custom_command(OUTPUT ${generated}.c ${generated}.h
  COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} inference.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} DEPENDS inference.proto VERBATIM)
add_library(rota_messages STATIC ${generated}.c)
target_compile_options(rota_messages PRIVATE -w)
target_include_directories(rota_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(rota_messages PUBLIC PkgConfig::PROTOBUF)
