# cmake -DROOT=CHECKOUT -P check_docs.cmake
# Fails unless each block of C, C++ or Python in the manual stands, line for line, in a file that CI
# compiles or runs. Indentation may differ. A block must name its language, so that none slips past.
cmake_minimum_required(VERSION 3.21)

# C++ is full of semicolons, so the text is only ever handled as one quoted string.
function(read_unindented path out)
  file(READ ${path} text)
  string(REGEX REPLACE "\n +" "\n" text "\n${text}")
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

set(compiled "")
file(GLOB_RECURSE sources ${ROOT}/examples/*.[ch]pp ${ROOT}/examples/*.c ${ROOT}/examples/*.py
  ${ROOT}/bench/gpu/*.cpp)
foreach(source IN LISTS sources)
  read_unindented(${source} text)
  string(APPEND compiled "${text}")
endforeach()

file(GLOB_RECURSE pages RELATIVE ${ROOT} ${ROOT}/docs/*.md ${ROOT}/examples/*.md)
list(FILTER pages EXCLUDE REGEX "^docs/reference/(c|cpp|python)\\.md$")  # They are generated.
set(checked 0)
foreach(page IN ITEMS README.md ${pages})
  read_unindented(${ROOT}/${page} rest)
  while(rest MATCHES "\n```([^\n]*)(\n.*)")
    string(TOLOWER "${CMAKE_MATCH_1}" language)
    set(rest "${CMAKE_MATCH_2}")
    string(FIND "${rest}" "\n```" end)
    if(end EQUAL -1)
      message(FATAL_ERROR "${page} has a code block that never ends.")
    endif()
    string(SUBSTRING "${rest}" 0 ${end} block)
    math(EXPR end "${end} + 4")
    string(SUBSTRING "${rest}" ${end} -1 rest)

    if(language STREQUAL "")
      message(SEND_ERROR "${page}: give this block a language (cpp, sh, text, ...):${block}")
    elseif(language MATCHES "^(cpp|c\\+\\+|cxx|c|python|py)$")
      string(FIND "${compiled}" "${block}\n" at)
      if(at EQUAL -1)
        message(SEND_ERROR "${page}: no example holds:${block}")
      endif()
      math(EXPR checked "${checked} + 1")
    endif()
  endwhile()
endforeach()

if(checked EQUAL 0)
  message(FATAL_ERROR "Found no blocks to check under ${ROOT}.")
endif()
message(STATUS "Checked ${checked} blocks.")
