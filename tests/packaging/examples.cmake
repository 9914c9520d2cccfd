# Runs each example as a user would, from its own folder.
function(check_example name folder status pattern)
  add_check(${name} COMMAND ${here}/expect.sh ${status} ${pattern} ${ARGN})
  set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/examples/${folder})
endfunction()

check_example(Example.QuickstartGetsItsImageBack quickstart
  0 "^image float32.3, 224, 224. starts with 0\\.2$" ./host)
check_example(Example.UnrelatedProgramsMeetInANamedPool named_pool
  0 "by channel: ramp int32.2, 5. sums to 55.*by descriptor: scale float64.1. holds 0\\.5"
  bash -c "./receiver example-$$ & ./sender example-$$ && wait $! && ! test -e /dev/shm/example-$$")
add_check(Example.TourPrintsWhatTheGuideSays
  COMMAND bash -c "set -o pipefail && \"$0\" | diff \"$1\" -"
          $<TARGET_FILE:guide_tour> ${here}/tour_output.txt)
check_example(Example.ServicesPrintWhatTheGuideSays guide
  0 "^hello cat.hello dog.0.1.2.hello!.x$" ./services)
check_example(Example.FramesAreAnsweredInOrder frames 0 "^0.1.2.3$" ./host)
check_example(Example.ParallelMapGivesEveryBatchInOrder parallel_map
  0 "All 200 batches were right and in order" ./host)
check_example(Example.EnsemblePassesTheHostsTensorOn ensemble
  0 "not copied.*float32.0, 4..*not_found: no picture moon" ./host)
check_example(Example.DataLoaderTellsTheEndFromATimeoutFromACrash data_loader
  0 "epoch 1: 103 samples, end.*epoch 1: 96 samples, end.*samples, timeout.*samples, crash" ./host)
check_example(Example.CameraGetsEveryKilledStageBack camera
  0 "camera was killed, and is back.*preview was killed, and is back.*recorder: [0-9]+ frames, 0 missed" ./host)
check_example(Example.BatchingServerFailsOnlyTheBadRequests batching_server
  0 "300 embeddings were right.* 903 requests, 3 errors.*Stopped cleanly" ./host 300)
check_example(Example.BatchingServerStopsOnCtrlC batching_server
  0 "ok: 2 workers.* 0 rows queued.*Stopped cleanly" timeout --preserve-status -s INT 2 ./host)

set(inputs ${CMAKE_CURRENT_BINARY_DIR}/demo_inputs)
string(REPEAT "1234567" 400000 a_frame_and_a_bit)
file(WRITE ${inputs}/ragged "${a_frame_and_a_bit}")
string(SUBSTRING "${a_frame_and_a_bit}" 0 2764800 one_frame)
file(WRITE ${inputs}/exact "${one_frame}")
file(WRITE ${inputs}/empty "")

check_example(Demo.ChecksGeneratedFramesBothWays demo
  0 "tensorhop +[0-9]+ frames/s.*pipes +[0-9]+ frames/s.*All 7 results were right" ./host --frames 7)
check_example(Demo.PadsTheLastFrameOfAFile demo
  0 "holds 2 frame.* 2729600 zero bytes.*All 3 results" ./host --frames 3 ${inputs}/ragged)
check_example(Demo.TakesAFileOfExactlyOneFrame demo
  0 "holds 1 frame.* 0 zero bytes.*All 1 results" ./host --frames 1 ${inputs}/exact)
check_example(Demo.RefusesAnEmptyFile demo 1 "empty is empty" ./host ${inputs}/empty)
check_example(Demo.RefusesAMissingFile demo 1 "missing: No such file" ./host ${inputs}/missing)
check_example(Demo.RefusesAFolder demo 1 "is not a regular file" ./host ${inputs})
check_example(Demo.RefusesABadCount demo 1 "takes a number from 1 up" ./host --frames 10x)

# The host runs the `worker` that lies beside it. This one answers its pipe with zeros.
file(GENERATE OUTPUT ${inputs}/worker CONTENT "#!/bin/sh
[ \"$1\" = --pipes ] || exec '${PROJECT_BINARY_DIR}/examples/demo/worker'
cat /dev/zero 2>/dev/null &
exec cat >/dev/null
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
check_example(Demo.NoticesAWrongResult demo 1 "the result for frame 0 is wrong"
  bash -c "cp host \"$0\" && \"$0/host\" --frames 2" ${inputs})
