file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  base/*.c timeline/*.c pool/*.c ops/*.c program/*.c submit/*.c batch/*.c resident/*.c
  show/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER core_sources EXCLUDE REGEX "_neon\\.c$")
  file(GLOB_RECURSE for_avx2 ops/*_avx2.c)
  set_source_files_properties(${for_avx2} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  file(GLOB_RECURSE for_avx512 ops/*_avx512.c)
  set_source_files_properties(${for_avx512} PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma;-mf16c")
else()
  list(FILTER core_sources EXCLUDE REGEX "_avx[0-9]*\\.c$")
  if(CMAKE_C_COMPILER_ID STREQUAL GNU)
    # Scheduling before it allocates registers, GCC spills sums in the innermost loops.
    file(GLOB_RECURSE for_neon ops/*_neon.c ops/fft/line_portable.c ops/linalg/small_*_portable.c)
    set_source_files_properties(${for_neon} PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
  endif()
endif()

if(NOT ROTA_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  # No ordinary call runs these, and the library is to stay small.
  set_source_files_properties(
    program/bundle.c program/packing.c resident/sharing.c
    program/branches.c program/buffers.c program/entries.c program/frames.c program/hosting.c
    program/code/code.c program/code/image.c program/code/library.c program/code/module.c
    program/code/module_reader.c program/code/wasmtime/engine.c program/code/wasmtime/layout.c
    program/code/wasmtime/library.c program/code/wasmtime/store.c program/prepare.c
    program/loader.c program/ports.c program/variant.c
    program/finite.c program/sources.c program/survey.c program/tape.c
    program/named.c program/realtime.c program/typed.c program/step_product.c
    program/params.c program/program.c program/step_weights.c resident/supervisor.c
    program/step_fusion.c program/step_fusion_passes.c ops/fusion/tiling.c
    program/step_convolution.c program/step_extreme.c program/step_pooling.c program/step_windows.c
    ops/convolution/convolution.c
    program/step_attention.c ops/attention/plain.c ops/attention/tiles.c
    program/step_lapack.c ops/linalg/check.c program/fields.c program/params_loading.c show/open.c
    program/backends.c program/compare.c program/targets.c resident/choice.c
    resident/cgroup.c resident/child.c resident/limits.c resident/options.c resident/recovery.c
    resident/resident.c resident/upgrade.c resident/version.c resident/backends/process.c
    PROPERTIES COMPILE_OPTIONS -Os)
  # Only processors older than AVX2 run these.
  set_source_files_properties(ops/fusion/kernels_f32_portable.c ops/fusion/kernels_f64_portable.c
    ops/attention/kernels_portable.c ops/rows/kernels_portable.c
    PROPERTIES COMPILE_OPTIONS -Os)
  if(for_avx2) # Arm has no others
    set_source_files_properties(ops/linalg/small_f32_portable.c ops/linalg/small_f64_portable.c
      PROPERTIES COMPILE_OPTIONS -Os)
  endif()
endif()

if(ROTA_SANITIZE)
  # Instrumenting the fully unrolled kernels would take minutes.
  file(GLOB strips ops/strip_*.c ops/fft/line_*.c ops/*/kernels_*.c)
  set_source_files_properties(${strips} PROPERTIES COMPILE_FLAGS "-O0 -g1")
endif()

set(public_include ${PROJECT_SOURCE_DIR}/include)
set(system_libraries PkgConfig::JANSSON Threads::Threads m ${CMAKE_DL_LIBS})

add_library(rota_objects OBJECT ${core_sources})
target_include_directories(rota_objects PRIVATE ${public_include} . ${XXHASH_INCLUDE_DIR})
target_link_libraries(rota_objects PRIVATE ${system_libraries})

set_source_files_properties(resident/backends/process.c PROPERTIES
  COMPILE_DEFINITIONS "ROTA_WORKER_HOME=\"${worker_home}\";ROTA_WORKER_NEARBY=${worker_nearby}")
if(ROTA_DEVELOPMENT)
  file(GLOB wasmtime_home CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/wasmtime/linux-${CMAKE_SYSTEM_PROCESSOR}/_libwasmtime.so)
  if(wasmtime_home)
    list(GET wasmtime_home 0 wasmtime_home)
    set_source_files_properties(program/code/wasmtime/library.c PROPERTIES
      COMPILE_DEFINITIONS ROTA_WASMTIME_HOME="${wasmtime_home}")
  endif()
endif()
set_source_files_properties(ops/linalg/openblas.c PROPERTIES
  COMPILE_DEFINITIONS ROTA_OPENBLAS_NAME="${openblas_name}")

# The command, the binding and the tests link statically, and may use the internal headers.
add_library(rota_static STATIC $<TARGET_OBJECTS:rota_objects>)
target_include_directories(rota_static PUBLIC
  "$<BUILD_INTERFACE:${public_include};${CMAKE_CURRENT_SOURCE_DIR}>")
target_link_libraries(rota_static PUBLIC "$<BUILD_INTERFACE:${system_libraries}>"
  "$<INSTALL_INTERFACE:${static_link_flags}>")

add_library(rota_shared SHARED $<TARGET_OBJECTS:rota_objects>)
target_include_directories(rota_shared PUBLIC $<BUILD_INTERFACE:${public_include}>)
target_link_libraries(rota_shared PRIVATE ${system_libraries})
# Binding now keeps the dynamic linker, which locks, out of a first call.
target_link_options(rota_shared PRIVATE LINKER:-z,now)
# It calls its own public functions directly, as the static library does.
target_link_options(rota_shared PRIVATE LINKER:-Bsymbolic-functions)
# Some internal functions are only for the command, the worker or the binding.
target_compile_options(rota_objects PRIVATE -ffunction-sections)
target_link_options(rota_shared PRIVATE LINKER:--gc-sections)
set(version_script ${PROJECT_SOURCE_DIR}/cmake/rota.map)
target_link_options(rota_shared PRIVATE LINKER:--version-script=${version_script})
set_target_properties(rota_shared PROPERTIES LINK_DEPENDS ${version_script} EXPORT_NAME rota)

set_target_properties(rota_static rota_shared PROPERTIES OUTPUT_NAME rota
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT SKBUILD) # a wheel holds no symbolic links
  set_target_properties(rota_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

add_subdirectory(casadi)

# Only workers and `rota devices` open a device's libraries, so this stays out of librota.
embed(opencl.h.inc YES device/kernel/opencl.h)
embed(cuda.h.inc YES device/kernel/cuda.h)
embed(common.inc YES device/script.h device/kernel/work.h ${public_include}/rota/portable.h
  device/kernel/follow.h device/kernel/batch.h device/kernel/tickets.h device/kernel/serve.h)
file(GLOB device_sources CONFIGURE_DEPENDS device/*.c)
add_library(rota_device STATIC ${device_sources})
target_include_directories(rota_device PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated
  ${XXHASH_INCLUDE_DIR})
target_link_libraries(rota_device PUBLIC rota_static)

file(GLOB worker_sources CONFIGURE_DEPENDS worker/*.c)
add_executable(rota_worker ${worker_sources})
target_link_libraries(rota_worker PRIVATE rota_device)
set_target_properties(rota_worker PROPERTIES OUTPUT_NAME rota-worker
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS rota_worker DESTINATION ${worker_directory})

# Placement is pure logic, so its tests need none of the network's libraries.
file(GLOB placement_sources CONFIGURE_DEPENDS state/*.c placement/*.c)
add_library(rota_placement STATIC EXCLUDE_FROM_ALL ${placement_sources})
target_link_libraries(rota_placement PUBLIC rota_static)

# It opens libzip only for a .npz file, so it adds no library to what links it.
if(ROTA_CLI OR ROTA_PYTHON)
  file(GLOB format_sources CONFIGURE_DEPENDS formats/*.c inference/*.c)
  add_library(rota_formats STATIC ${format_sources})
  target_link_libraries(rota_formats PUBLIC rota_static)
  target_include_directories(rota_formats PRIVATE ${LIBZIP_INCLUDE_DIRS})
  set_source_files_properties(formats/libzip.c PROPERTIES
    COMPILE_DEFINITIONS ROTA_LIBZIP_NAME="${libzip_name}")
endif()

if(ROTA_CLI)
  embed(kernel_header.inc NO ${public_include}/rota/kernel.h)
  embed(portable_header.inc NO ${public_include}/rota/portable.h)

  file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
  list(FILTER cli_sources EXCLUDE REGEX "/main\\.c$")
  add_library(rota_commands OBJECT ${cli_sources})
  target_include_directories(rota_commands PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
  target_link_libraries(rota_commands PUBLIC rota_device rota_formats)

  function(add_command target name)
    add_executable(${target} cli/main.c ${ARGN})
    target_link_libraries(${target} PRIVATE rota_commands)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    install(TARGETS ${target})
  endfunction()
  add_command(rota_cli rota)

  # `rota` hands over to this, whose many libraries would double the time that `rota run` takes.
  if(ROTA_SERVER)
    pkg_check_modules(NETWORK IMPORTED_TARGET libevent_core openssl libcurl ncursesw yaml-0.1)
    pkg_check_modules(EVENTS IMPORTED_TARGET libevent_core)
    pkg_check_modules(STORE IMPORTED_TARGET sqlite3 libcrypto)
    pkg_check_modules(FLEET IMPORTED_TARGET libzmq libcurl openssl)
    if(NOT NETWORK_FOUND OR NOT STORE_FOUND OR NOT FLEET_FOUND)
      message(FATAL_ERROR "The server needs libevent-dev, libssl-dev, libsqlite3-dev, libyaml-dev, "
        "libzmq3-dev, libcurl4-openssl-dev and libncurses-dev, as Debian names them. -DROTA_SERVER=OFF leaves it out.")
    endif()
    pkg_check_modules(GRPC IMPORTED_TARGET libnghttp2)
    pkg_check_modules(PROTOBUF IMPORTED_TARGET libprotobuf-c)
    find_program(PROTOC_C protoc-c)
    if(NOT GRPC_FOUND OR NOT PROTOBUF_FOUND OR NOT PROTOC_C)
      message(FATAL_ERROR "The server needs libnghttp2-dev, libprotobuf-c-dev and "
        "protobuf-c-compiler, as Debian names them. -DROTA_SERVER=OFF leaves it out.")
    endif()
    file(GLOB store_sources CONFIGURE_DEPENDS store/*.c)
    add_library(rota_store STATIC ${store_sources})
    target_link_libraries(rota_store PUBLIC rota_placement rota_formats PkgConfig::STORE)

    file(GLOB threads_sources CONFIGURE_DEPENDS threads/*.c)
    add_library(rota_threads STATIC ${threads_sources})
    target_link_libraries(rota_threads PUBLIC rota_static PkgConfig::EVENTS)

    file(GLOB_RECURSE fleet_sources CONFIGURE_DEPENDS fleet/*.c)
    add_library(rota_fleet STATIC ${fleet_sources})
    target_link_libraries(rota_fleet PUBLIC rota_store rota_threads PkgConfig::FLEET)

    file(GLOB service_sources CONFIGURE_DEPENDS service/*.c)
    add_library(rota_service STATIC ${service_sources})
    target_link_libraries(rota_service PUBLIC rota_fleet PkgConfig::NETWORK)

    add_subdirectory(net)
    add_subdirectory(http)
    add_subdirectory(grpc)
    add_subdirectory(server/grpc)

    file(GLOB web_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/*.*)
    embed_by_name(assets.inc ${web_files} ${PROJECT_SOURCE_DIR}/docs/openapi.json)
    file(GLOB server_sources CONFIGURE_DEPENDS server/*.c server/grpc/*.c cli/server/*.c)
    add_command(rota_server rota-server ${server_sources})
    target_compile_definitions(rota_server PRIVATE ROTA_SERVER)
    target_link_libraries(rota_server PRIVATE rota_service rota_http rota_grpc rota_messages)
    if(NOT CMAKE_CROSSCOMPILING) # scripts/arm builds it only for the commands that need it
      add_dependencies(rota_cli rota_server)
    endif()
  endif()
endif()
