# cmake -S capi/example -B build -DCMAKE_PREFIX_PATH="PREFIX;$(llvm-config-22 --prefix)" && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(backend C CXX)

find_package(LLVM REQUIRED CONFIG)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JITSAN REQUIRED IMPORTED_TARGET jitsan)

add_executable(backend backend.cpp)
target_compile_features(backend PRIVATE cxx_std_17)
target_include_directories(backend SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(backend PRIVATE PkgConfig::JITSAN LLVM)
