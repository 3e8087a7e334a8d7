# The runtime as WebAssembly, and the package around it. scripts/js sets this up and builds it.
cmake_minimum_required(VERSION 3.22)

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR wasm32)
set(CMAKE_C_COMPILER clang CACHE STRING "A clang that has wasi-libc")
set(CMAKE_C_COMPILER_TARGET wasm32-wasi)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS ${root}/include/rota/base.h)
file(STRINGS ${root}/include/rota/base.h version_line REGEX "define ROTA_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(rota_js VERSION ${version} LANGUAGES C)

set(JANSSON_SOURCE "" CACHE PATH "An unpacked release of jansson")
set(PACKAGE ${PROJECT_BINARY_DIR}/package CACHE PATH "Where the package goes")
if(NOT EXISTS "${JANSSON_SOURCE}/src/value.c")
  message(FATAL_ERROR "-DJANSSON_SOURCE must name an unpacked release of jansson.")
endif()

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Os -msimd128 -mbulk-memory -msign-ext -mnontrapping-fptoint -mmutable-globals
  "SHELL:-include ${PROJECT_SOURCE_DIR}/platform/libc.h")

# The host's own headers must stay off the path, so the one that we need is copied.
set(headers ${PROJECT_BINARY_DIR}/include)
find_file(XXHASH_HEADER xxhash.h PATHS /usr/include /usr/local/include REQUIRED)
configure_file(${XXHASH_HEADER} ${headers}/xxhash.h COPYONLY)

set(json_inline inline)
set(json_have_long_long 1)
foreach(lacking localeconv atomic_builtins sync_builtins)
  set(json_have_${lacking} 0)
endforeach()
configure_file(${JANSSON_SOURCE}/src/jansson_config.h.in ${headers}/jansson_config.h)
file(CONFIGURE OUTPUT ${headers}/jansson_private_config.h
  CONTENT "#define HAVE_STDINT_H 1\n#define HAVE_UNISTD_H 1\n")
file(GLOB jansson_sources ${JANSSON_SOURCE}/src/*.c)
list(FILTER jansson_sources EXCLUDE REGEX "/(load|hashtable_seed)\\.c$")
add_library(jansson OBJECT ${jansson_sources})
target_include_directories(jansson SYSTEM PUBLIC ${headers} ${JANSSON_SOURCE}/src)
target_compile_definitions(jansson PRIVATE HAVE_CONFIG_H NDEBUG)
target_compile_options(jansson PRIVATE -w)

include(${root}/cmake/Flags.cmake)

set(src ${root}/src)
file(GLOB_RECURSE shared CONFIGURE_DEPENDS ${src}/ops/*.c ${src}/program/*.c)
list(FILTER shared EXCLUDE REGEX "_(avx[0-9]*|neon)\\.c$|/wasmtime/")
list(FILTER shared EXCLUDE REGEX "/(openblas|large|image|library|bundle|realtime|typed)\\.c$")
foreach(name clock error hash json json_scanner memory sparse tensor text tree)
  list(APPEND shared ${src}/base/${name}.c)
endforeach()
list(APPEND shared ${src}/batch/roster.c ${src}/batch/iteration.c)
file(GLOB own CONFIGURE_DEPENDS native/*.c platform/*.c)

# Kernels are built for speed. The rest is watched for sizes that wrap (see native/wrapping.c),
# but for files that mean to wrap, and that size nothing larger than the file itself.
set(kernels "_portable\\.c$|/(copy|panels|sums|sort_[a-z]+|[a-z]+_run)\\.c$")
set(watched -fsanitize=unsigned-integer-overflow -fsanitize-minimal-runtime
  -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/native/may_wrap.txt)
foreach(source ${shared})
  if(source MATCHES "/linalg/small_") # written in vectors, and unrolled where that pays
    set_source_files_properties(${source} PROPERTIES
      COMPILE_OPTIONS "-O2;-fno-unroll-loops;-fno-vectorize")
  elseif(source MATCHES ${kernels})
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -O2)
  elseif(NOT source MATCHES "/(cumulative|hash|file|readers)\\.c$")
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${watched}")
  endif()
endforeach()

add_executable(runtime ${shared} ${own})
target_include_directories(runtime PRIVATE platform/include ${root}/include ${src})
target_link_libraries(runtime PRIVATE jansson)
set_target_properties(runtime PROPERTIES OUTPUT_NAME rota SUFFIX .wasm
  RUNTIME_OUTPUT_DIRECTORY ${PACKAGE})

# With the stack first, a kernel that overflows it traps. It has a module's 2 MiB and our own.
file(STRINGS native/exports.txt exports REGEX "^[a-z_]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS native/exports.txt)
list(TRANSFORM exports PREPEND LINKER:--export=)
target_link_options(runtime PRIVATE -mexec-model=reactor ${exports}
  LINKER:--stack-first,-z,stack-size=2621440,--export-table,--growable-table,--strip-all
  LINKER:--compress-relocations,--wrap=rota_run_plan)

file(MAKE_DIRECTORY ${PACKAGE})
file(GLOB module CONFIGURE_DEPENDS module/*)
foreach(file ${module} ${root}/LICENSE)
  configure_file(${file} ${PACKAGE} COPYONLY)
endforeach()
configure_file(package.json.in ${PACKAGE}/package.json)

# rota.wasm holds code of these, whose licences ask to go with it.
file(WRITE ${PACKAGE}/NOTICES "")
foreach(notice ${JANSSON_SOURCE}/LICENSE /usr/share/doc/libxxhash-dev/copyright
    /usr/share/doc/wasi-libc/copyright)
  if(EXISTS ${notice})
    file(READ ${notice} text)
    file(APPEND ${PACKAGE}/NOTICES "${text}\n")
  endif()
endforeach()
