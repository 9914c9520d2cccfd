# Each case of misuse.cpp must fail to compile, and for its own reason. The cases are targets so
# that they share the precompiled header.
function(add_misuse_test name case)
  add_library(misuse_${case} STATIC EXCLUDE_FROM_ALL misuse.cpp)
  tensorhop_use_library(misuse_${case})
  target_compile_definitions(misuse_${case} PRIVATE MISUSE_${case})
  set_target_properties(misuse_${case} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_check(Misuse.${name}
    COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target misuse_${case} --config $<CONFIG>)
  set_tests_properties(Misuse.${name} PROPERTIES RESOURCE_LOCK build_folder ENVIRONMENT LC_ALL=C)
endfunction()

function(must_not_compile name case reason)
  add_misuse_test(${name} ${case})
  set_tests_properties(Misuse.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${reason}")
endfunction()

add_misuse_test(TheCorrectTwinOfEveryCaseCompiles NONE)
must_not_compile(APointerIsNoMessage POINTER "a message is")
must_not_compile(AStringViewIsNoMessage STRING_VIEW "a message is")
must_not_compile(AStructWithoutFieldsIsNoMessage NO_FIELDS "a message is")
must_not_compile(AStructWithAPointerFieldIsNoMessage POINTER_FIELD
  "InField<2(UL)?, Sample, [a-z:]*CannotSend<float ?[*]>.*a message is|a message is.*InField<2, Sample")
must_not_compile(AVectorOfPointersIsNoMessage POINTER_ELEMENT "a message is")
must_not_compile(OnlyMessagesArePublished PUBLISH "a message is")
must_not_compile(AnElementIsANumber ELEMENT "error: [^\n]*an element is")
must_not_compile(AnIndexIsAnInteger FLOAT_INDEX "error: no matching [^\n]*at")
must_not_compile(ATimeoutHasAUnit BARE_TIMEOUT "error: [^\n]*Wait")
