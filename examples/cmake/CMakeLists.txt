# Two models in one program, one as a shared library and one as a static archive.
#
#   cmake -B build -DENCODER=$PWD/encoder.onnx -DHEAD=$PWD/head.onnx && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(two_models CXX)

find_program(LAYOUTC layoutc REQUIRED)
find_package(Threads REQUIRED)

# Compiles the model again whenever it changes, and gives a target to link with.
function(add_model name model kind)
  set(file ${name}${CMAKE_${kind}_LIBRARY_SUFFIX})
  add_custom_command(
    OUTPUT ${file} ${name}.h
    COMMAND ${LAYOUTC} compile ${model} -o ${file}
    DEPENDS ${model}
    VERBATIM)
  add_custom_target(compile_${name} DEPENDS ${file})
  add_library(${name} ${kind} IMPORTED)
  add_dependencies(${name} compile_${name})
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION ${CMAKE_CURRENT_BINARY_DIR}/${file} IMPORTED_SONAME ${file})
  target_include_directories(${name} INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} INTERFACE Threads::Threads m ${CMAKE_DL_LIBS})
endfunction()

add_model(encoder ${ENCODER} SHARED)
add_model(head ${HEAD} STATIC)

add_executable(two_models main.cpp)
target_compile_features(two_models PRIVATE cxx_std_17)
target_link_libraries(two_models PRIVATE encoder head)
