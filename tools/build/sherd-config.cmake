get_filename_component(_sherd_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET sherd::sherd)
  add_library(sherd::sherd SHARED IMPORTED)
  set_target_properties(sherd::sherd PROPERTIES
    IMPORTED_LOCATION "${_sherd_root}/lib/libsherd.so"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${_sherd_root}/include/sherd"
    INTERFACE_LINK_DIRECTORIES "${_sherd_root}/lib"
    INTERFACE_LINK_LIBRARIES "${_sherd_root}/lib/libfmt.so")
endif()
unset(_sherd_root)
