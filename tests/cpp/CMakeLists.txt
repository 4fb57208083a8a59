find_package(GTest REQUIRED)

add_executable(firesteel_tests EXCLUDE_FROM_ALL kernels_test.cpp plans_test.cpp)
target_link_libraries(firesteel_tests PRIVATE firesteel_tensors GTest::gtest_main)
