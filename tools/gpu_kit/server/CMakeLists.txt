# llama.cpp's own server, linked to the libraries of the engine's wheel in place of a second build
# of them. LLAMA is llama.cpp's source, and ENGINE the folder of those libraries.
cmake_minimum_required(VERSION 3.24)
project(server C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
set(CMAKE_SKIP_RPATH ON)  # so that it serves any wheel of this version

# What llama.cpp's top folder would have set for the folders below.
set(PROJECT_SOURCE_DIR "${LLAMA}")
set(LLAMA_VERSION_BASE 0.0.0)
set(LLAMA_VERSION_MAJOR 0)
set(LLAMA_BUILD_NUMBER 0)
set(LLAMA_BUILD_COMMON ON)
set(LLAMA_BUILD_UI OFF)
set(LLAMA_USE_PREBUILT_UI OFF)  # it would be downloaded
include("${LLAMA}/cmake/license.cmake")
function(llama_add_compile_flags)
endfunction()

add_library(llama INTERFACE)
add_library(mtmd ALIAS llama)
target_include_directories(llama INTERFACE
    "${LLAMA}/include" "${LLAMA}/ggml/include" "${LLAMA}/tools/mtmd")
target_link_directories(llama INTERFACE "${ENGINE}")
target_link_libraries(llama INTERFACE -lmtmd -lllama -lggml -lggml-base)

foreach(folder vendor common ui/apps/chat tools/server)
    add_subdirectory("${LLAMA}/${folder}" "${folder}")
endforeach()

# Most of the compiler's time would go to reading these for each file.
foreach(target llama-common server-context)
    target_precompile_headers(${target} PRIVATE
        <algorithm> <chrono> <filesystem> <fstream> <functional> <map> <mutex> <regex> <set>
        <sstream> <thread> <unordered_map> <unordered_set>)
endforeach()
