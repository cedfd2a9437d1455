# Defines Tilewright::tilewright, the shared library, and Tilewright::static.
if(TARGET Tilewright::tilewright)
  return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)
get_filename_component(_tilewright_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(Tilewright::tilewright SHARED IMPORTED)
set_target_properties(Tilewright::tilewright PROPERTIES
  IMPORTED_LOCATION "${_tilewright_prefix}/lib/libtilewright.so"
  IMPORTED_SONAME libtilewright.so
  INTERFACE_INCLUDE_DIRECTORIES "${_tilewright_prefix}/include")

add_library(Tilewright::static STATIC IMPORTED)
set_target_properties(Tilewright::static PROPERTIES
  IMPORTED_LOCATION "${_tilewright_prefix}/lib/libtilewright.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_tilewright_prefix}/include"
  INTERFACE_LINK_LIBRARIES "Threads::Threads;m")

unset(_tilewright_prefix)
