find_package(GTest REQUIRED)

add_executable(firesteel_tests EXCLUDE_FROM_ALL matrix_units_test.cpp plans_test.cpp simd_test.cpp
               stand_in_device.cpp stand_in_units.cpp targets_test.cpp)
target_link_libraries(firesteel_tests PRIVATE firesteel_tensors GTest::gtest_main)
