# tensorhop_compile_once(TARGET... [PRECOMPILE]): the targets take the library's cold code from an
# object library that the project compiles once. With PRECOMPILE, they also share a precompiled
# tensorhop.hpp, which each of their C++ files then includes first.
#
# Code that is built with another ABI or another visibility may link, and then disagree with its
# target on layouts or on which static variables they share. So the library takes its flags from a
# target, and only targets with the same flags share it. Flags are final only once the whole project
# has been read, and a library inherits some from the folder that makes it. So each target first
# gets a spare library beside it, and in the end only the first spare of each kind is used.
include_guard(GLOBAL)
cmake_policy(VERSION 3.21)

function(tensorhop_compile_once)
  cmake_parse_arguments(PARSE_ARGV 0 given PRECOMPILE "" "")
  set(source ${CMAKE_BINARY_DIR}/tensorhop_compiled.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <tensorhop/compiled.cpp>\n")
  get_property(called DIRECTORY PROPERTY tensorhop_called)
  if(NOT called)
    set_property(DIRECTORY PROPERTY tensorhop_called ON)
    cmake_language(DEFER CALL _tensorhop_note_imports)
  endif()
  foreach(target IN LISTS given_UNPARSED_ARGUMENTS)
    if(NOT TARGET ${target})
      message(FATAL_ERROR "tensorhop_compile_once: there is no target \"${target}\". "
        "Call it after add_executable or add_library, as (TARGET... [PRECOMPILE]).")
    endif()
    if(given_PRECOMPILE)
      set_property(TARGET ${target} PROPERTY TENSORHOP_PRECOMPILE ON)
    endif()
    if(TARGET tensorhop_for_${target})
      continue()
    endif()
    target_compile_definitions(${target} PRIVATE TENSORHOP_COMPILED)
    add_library(tensorhop_for_${target} OBJECT EXCLUDE_FROM_ALL ${source})
    set_property(TARGET tensorhop_for_${target} PROPERTY EXPORT_COMPILE_COMMANDS OFF)
    cmake_language(EVAL CODE
      "cmake_language(DEFER DIRECTORY [[${CMAKE_SOURCE_DIR}]] CALL _tensorhop_share ${target})")
  endforeach()
endfunction()

# The macros that the library, Boost or the standard library may read; the properties that a library
# passes on to those that link it; and the other properties that become flags.
set_property(GLOBAL PROPERTY tensorhop_macros "(_|BOOST_|TENSORHOP_|NDEBUG)")
set_property(GLOBAL PROPERTY tensorhop_passed_on
  COMPILE_DEFINITIONS COMPILE_OPTIONS COMPILE_FEATURES POSITION_INDEPENDENT_CODE LINK_LIBRARIES)
set_property(GLOBAL PROPERTY tensorhop_properties
  COMPILE_FLAGS CXX_STANDARD CXX_EXTENSIONS CXX_VISIBILITY_PRESET VISIBILITY_INLINES_HIDDEN
  INTERPROCEDURAL_OPTIMIZATION INTERPROCEDURAL_OPTIMIZATION_RELEASE
  INTERPROCEDURAL_OPTIMIZATION_RELWITHDEBINFO INTERPROCEDURAL_OPTIMIZATION_MINSIZEREL)

# Notes what the libraries that this folder can import pass on, since the top one cannot see them. A
# name that means different things in two folders is noted as unknown.
function(_tensorhop_note_imports)
  get_property(passed_on GLOBAL PROPERTY tensorhop_passed_on)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR})
  while(NOT folder STREQUAL CMAKE_SOURCE_DIR)
    get_directory_property(imports DIRECTORY ${folder} IMPORTED_TARGETS)
    foreach(library IN LISTS imports)
      get_property(known GLOBAL PROPERTY tensorhop/${library} SET)
      foreach(property IN LISTS passed_on)
        get_property(values TARGET ${library} PROPERTY INTERFACE_${property})
        get_property(earlier GLOBAL PROPERTY tensorhop/${library}/${property})
        if(NOT known)
          set_property(GLOBAL PROPERTY tensorhop/${library} ON)
          set_property(GLOBAL PROPERTY tensorhop/${library}/${property} "${values}")
        elseif(NOT "${earlier}" STREQUAL "${values}")
          set_property(GLOBAL PROPERTY tensorhop/${library} OFF)
        endif()
      endforeach()
    endforeach()
    get_directory_property(folder DIRECTORY ${folder} PARENT_DIRECTORY)
  endwhile()
endfunction()

# Sets `out` to the names of all that a folder and those below it have imported.
function(_tensorhop_imports out folder)
  get_directory_property(names DIRECTORY ${folder} IMPORTED_TARGETS)
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  list(REMOVE_ITEM folders ${folder})
  foreach(below IN LISTS folders)
    _tensorhop_imports(more ${below})
    list(APPEND names ${more})
  endforeach()
  set(${out} "${names}" PARENT_SCOPE)
endfunction()

# Leaves in a list the definitions that may be of those macros, within generator expressions too.
function(_tensorhop_keep_macros list)
  get_property(macros GLOBAL PROPERTY tensorhop_macros)
  list(FILTER ${list} INCLUDE REGEX "(^|[:,])(-D)?${macros}|<TARGET_PROPERTY:")
  set(${list} "${${list}}" PARENT_SCOPE)
endfunction()

# Sets `out` to the flags that a target's folder gives to everything in it.
function(_tensorhop_folder_flags out target)
  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  get_directory_property(flags DIRECTORY ${folder} COMPILE_DEFINITIONS)
  _tensorhop_keep_macros(flags)
  foreach(suffix IN ITEMS "" LISTS CMAKE_BUILD_TYPE CMAKE_CONFIGURATION_TYPES)
    string(REGEX REPLACE "^(.+)" "_\\1" suffix "${suffix}")
    string(TOUPPER "CMAKE_CXX_FLAGS${suffix}" variable)
    get_directory_property(value DIRECTORY ${folder} DEFINITION ${variable})
    list(APPEND flags "${value}")
  endforeach()
  set(${out} "${flags}" PARENT_SCOPE)
endfunction()

# Sets `out` to all else that bears on the cold code: what the target sets, and what the libraries
# that it links pass on. Warnings and the project's own macros do not. What cannot be looked into
# from here counts as it is written, which at worst keeps two like targets apart.
function(_tensorhop_target_flags out target)
  get_property(passed_on GLOBAL PROPERTY tensorhop_passed_on)
  foreach(property IN LISTS passed_on)
    get_property(all_${property} TARGET ${target} PROPERTY ${property})
  endforeach()
  get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
  _tensorhop_imports(imports ${CMAKE_SOURCE_DIR})
  set(seen tensorhop tensorhop::tensorhop) # What it passes on is the same for all.
  set(flags "")
  while(NOT "${all_LINK_LIBRARIES}" STREQUAL "")
    list(POP_FRONT all_LINK_LIBRARIES library)
    string(REGEX REPLACE "^[$]<BUILD_INTERFACE:([^<>]*)>$" "\\1" library "${library}")
    if(library IN_LIST seen OR library MATCHES "^(::@|[$]<LINK_ONLY:)")
      continue()
    endif()
    list(APPEND seen "${library}")
    get_property(noted GLOBAL PROPERTY tensorhop/${library})
    foreach(property IN LISTS passed_on)
      set(values "")
      if(noted)
        get_property(values GLOBAL PROPERTY tensorhop/${library}/${property})
      elseif(TARGET "${library}" AND NOT DEFINED noted)
        get_property(values TARGET ${library} PROPERTY INTERFACE_${property})
      elseif(library IN_LIST imports OR library MATCHES "::|[<>]")
        list(APPEND flags "${library} in ${folder}")
      endif()
      list(APPEND all_${property} ${values})
    endforeach()
  endwhile()

  set(defined ${all_COMPILE_OPTIONS})
  list(FILTER defined INCLUDE REGEX "^-D.")
  list(APPEND all_COMPILE_DEFINITIONS ${defined})
  _tensorhop_keep_macros(all_COMPILE_DEFINITIONS)
  list(FILTER all_COMPILE_OPTIONS EXCLUDE REGEX "^-D.|^-W[a-z][-a-z0-9=+]+$")
  list(FILTER all_COMPILE_FEATURES INCLUDE REGEX "std_2[1-9]")
  list(APPEND flags ${all_COMPILE_DEFINITIONS} ${all_COMPILE_OPTIONS} ${all_COMPILE_FEATURES})
  list(REMOVE_DUPLICATES flags)
  foreach(independent IN LISTS all_POSITION_INDEPENDENT_CODE)
    if(independent)
      _tensorhop_independence(option ${target})
      list(APPEND flags "${option}")
      break()
    endif()
  endforeach()
  get_property(properties GLOBAL PROPERTY tensorhop_properties)
  foreach(property IN LISTS properties)
    get_property(value TARGET ${target} PROPERTY ${property})
    list(APPEND flags "${property}=${value}")
  endforeach()
  set(${out} "${flags}" PARENT_SCOPE)
endfunction()

# Sets `out` to the option that makes this target position-independent.
function(_tensorhop_independence out target)
  get_property(type TARGET ${target} PROPERTY TYPE)
  if(type STREQUAL "EXECUTABLE")
    set(${out} -fPIE PARENT_SCOPE)
  else()
    set(${out} -fPIC PARENT_SCOPE)
  endif()
endfunction()

# Gives `library` the flags of `target`. It links nothing, or what `target` links could not use it.
function(_tensorhop_copy_flags library target)
  get_property(properties GLOBAL PROPERTY tensorhop_properties)
  foreach(property IN LISTS properties)
    get_property(value TARGET ${target} PROPERTY ${property})
    set_property(TARGET ${library} PROPERTY ${property} ${value})
  endforeach()
  get_property(macros GLOBAL PROPERTY tensorhop_macros)
  _tensorhop_independence(option ${target})
  set(its "$<TARGET_PROPERTY:${target}")
  set(independent "$<$<BOOL:${its},POSITION_INDEPENDENT_CODE>>:${option}>")
  # One expression for all, since CMake gives nothing for a second mention of the same property.
  set(options "$<FILTER:${its},COMPILE_OPTIONS>,INCLUDE,^([^-]|-[^D]|-D$|-D${macros})>")
  set_target_properties(${library} PROPERTIES
    LINK_LIBRARIES ""
    POSITION_INDEPENDENT_CODE OFF
    INCLUDE_DIRECTORIES "${its},INCLUDE_DIRECTORIES>"
    COMPILE_DEFINITIONS "$<FILTER:${its},COMPILE_DEFINITIONS>,INCLUDE,^${macros}>"
    COMPILE_FEATURES "${its},COMPILE_FEATURES>"
    # The include folders have lost their mark as the system's, so Boost might warn.
    COMPILE_OPTIONS "${independent};${options};-w")
endfunction()

function(_tensorhop_share target)
  set(spare tensorhop_for_${target})
  get_property(type TARGET ${target} PROPERTY TYPE)
  _tensorhop_folder_flags(folder_flags ${target})
  _tensorhop_folder_flags(spare_flags ${spare})
  # An object library does not pass another's objects on.
  if(type STREQUAL "OBJECT_LIBRARY" OR NOT folder_flags STREQUAL spare_flags)
    target_sources(${target} PRIVATE ${CMAKE_BINARY_DIR}/tensorhop_compiled.cpp)
    return()
  endif()

  _tensorhop_target_flags(flags ${target})
  string(MD5 kind "${folder_flags} ${flags}")
  get_property(library GLOBAL PROPERTY tensorhop_library_${kind})
  if(NOT library)
    set(library ${spare})
    set_property(GLOBAL PROPERTY tensorhop_library_${kind} ${library})
    _tensorhop_copy_flags(${library} ${target})
    message(VERBOSE "tensorhop: ${library} has the flags ${folder_flags} ${flags}")
  endif()
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${library}>)

  get_property(precompile TARGET ${target} PROPERTY TENSORHOP_PRECOMPILE)
  get_property(disabled TARGET ${target} PROPERTY DISABLE_PRECOMPILE_HEADERS)
  if(precompile AND NOT disabled)
    set_property(TARGET ${library} PROPERTY PRECOMPILE_HEADERS
      "$<$<COMPILE_LANGUAGE:CXX>:<tensorhop/tensorhop.hpp$<ANGLE-R>>")
    target_precompile_headers(${target} REUSE_FROM ${library})
    # CMake would look for a precompiled header of C for its C files.
    get_property(folder TARGET ${target} PROPERTY SOURCE_DIR)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.c$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
    endforeach()
  endif()
endfunction()
