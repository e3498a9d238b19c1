// One test leaves an unwind table behind, and another throws.

#include "../toy/toy_frames.h"

#include <gtest/gtest.h>

class Plain : public testing::TestWithParam<int> {};
TEST_P(Plain, Passes) { EXPECT_GE(GetParam(), 0); }
INSTANTIATE_TEST_SUITE_P(All, Plain, testing::Range(0, 8));

TEST(Backend, Forgets) {
  static char Table[CIE_SIZE + FDE_SIZE + 4];
  char *Code = map_code();
  emit(Code, Table, 1);
  __register_frame(Table);
  munmap(Code, 4096);
}

TEST(Parser, Throws) { EXPECT_THROW(throw 1, int); }
