# Asks what llama.cpp's own build will ask, and writes down the GPU backends that can be compiled.
cmake_minimum_required(VERSION 3.24)
project(probe CXX)

find_package(CUDAToolkit QUIET)
if (TARGET CUDA::cublas AND CUDAToolkit_NVCC_EXECUTABLE)
    list(APPEND found cuda)
endif()

if (APPLE)
    list(APPEND found metal)
endif()

list(APPEND CMAKE_PREFIX_PATH "$ENV{VULKAN_SDK}")
find_package(Vulkan 1.3.275 QUIET COMPONENTS glslc)
find_package(SPIRV-Headers CONFIG QUIET)
if (Vulkan_FOUND AND Vulkan_GLSLC_EXECUTABLE AND SPIRV-Headers_FOUND)
    list(APPEND found vulkan)
endif()

file(WRITE "${CMAKE_BINARY_DIR}/found" "${found}")
