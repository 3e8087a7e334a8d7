enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF) # or no flag names the standard, and clang-tidy assumes an older one
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(TBB REQUIRED)
find_package(Vulkan REQUIRED)
find_library(PTHREADPOOL pthreadpool REQUIRED)

add_library(call_loop MODULE call_loop.c)
target_link_libraries(call_loop PRIVATE rota_shared)

add_executable(first_line first_line.c)
target_link_libraries(first_line PRIVATE rota_shared)

add_executable(pool_peers pool_peers.cpp)
target_link_libraries(pool_peers PRIVATE rota_shared OpenMP::OpenMP_CXX TBB::tbb ${PTHREADPOOL})

foreach(program ping_pong lone_signal)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE rota_shared Threads::Threads Vulkan::Vulkan)
endforeach()

add_executable(chain_peers chain_peers.cpp)
target_link_libraries(chain_peers PRIVATE rota_shared OpenMP::OpenMP_CXX TBB::tbb)

add_executable(pending_timepoints pending_timepoints.cpp)
target_link_libraries(pending_timepoints PRIVATE rota_shared Threads::Threads)

add_executable(hand_in hand_in.cpp)
target_link_libraries(hand_in PRIVATE rota_shared Threads::Threads)

add_executable(resident_peers resident_peers.cpp)
target_link_libraries(resident_peers PRIVATE rota_shared Threads::Threads)

add_executable(placement placement.cpp)
target_link_libraries(placement PRIVATE rota_shared)

find_package(OpenCL REQUIRED)
add_executable(opencl_peers opencl_peers.cpp)
target_link_libraries(opencl_peers PRIVATE rota_shared Threads::Threads OpenCL::OpenCL)

add_executable(cuda_peers cuda_peers.cpp)
target_include_directories(cuda_peers PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_peers PRIVATE rota_shared ${CMAKE_DL_LIBS})

add_library(read_memory MODULE read_memory.c)
