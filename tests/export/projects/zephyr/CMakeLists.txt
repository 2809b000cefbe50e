# A stand-in for Zephyr with its minimal C library: the calls that a module makes, the flags that it
# gets, and a link with no libc. It shows that the module needs nothing else, and is no Zephyr build.
cmake_minimum_required(VERSION 3.20)
project(firmware C)
set(CONFIG_TVM_RNN y)
set(CONFIG_MINIMAL_LIBC y)

file(WRITE ${CMAKE_BINARY_DIR}/libc/math.h "")
file(WRITE ${CMAKE_BINARY_DIR}/libc/inttypes.h "")
file(WRITE ${CMAKE_BINARY_DIR}/libc/string.h "#include <stddef.h>
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
")
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include
    OUTPUT_VARIABLE compiler_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE -Os -g -std=c99 -ffreestanding -nostdinc
    -Wdouble-promotion -isystem${CMAKE_BINARY_DIR}/libc -isystem${compiler_headers})

macro(zephyr_library_named name)
    set(ZEPHYR_CURRENT_LIBRARY ${name})
    add_library(${name} STATIC "")
    set_property(GLOBAL APPEND PROPERTY ZEPHYR_LIBS ${name})
    target_link_libraries(${name} PUBLIC zephyr_interface)
endmacro()
function(zephyr_library_sources)
    target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGV})
endfunction()
function(zephyr_include_directories)
    target_include_directories(zephyr_interface INTERFACE ${ARGV})
endfunction()
function(zephyr_link_libraries)
    target_link_libraries(zephyr_interface INTERFACE ${ARGV})
endfunction()

add_subdirectory(AI)

get_property(libraries GLOBAL PROPERTY ZEPHYR_LIBS)
add_executable(firmware.elf main.c)
target_link_libraries(firmware.elf -nostdlib -Wl,-emain,--gc-sections
    -Wl,--whole-archive ${libraries} -Wl,--no-whole-archive)
