// A GoogleTest suite of SIZE tests (40 by default), of every kind. FAULT says what is wrong with it, if anything.

#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <unistd.h>

static std::string setting(const char *Name, const char *Default) { return getenv(Name) ? getenv(Name) : Default; }

static const std::string Fault = setting("FAULT", "");
static bool Dirty, Dirtier;

class Sizes : public testing::TestWithParam<int> {};
TEST_P(Sizes, Fit) { Dirty |= GetParam() == 2; }
INSTANTIATE_TEST_SUITE_P(Small, Sizes, testing::Range(0, 4));

template <class T> struct Types : testing::Test {
  static void SetUpTestSuite() {
    if (Fault == "set-up" && Dirty && std::is_same_v<T, float>)
      exit(0);
    EXPECT_FALSE(Fault == "set-up-and-alone" && Dirty && (std::is_same_v<T, float>));
  }
};
using Numbers = testing::Types<int, float>;
TYPED_TEST_SUITE(Types, Numbers);
TYPED_TEST(Types, AreSmall) { EXPECT_LE(sizeof(TypeParam), 4U); }

TEST(AbortDeathTest, Dies) {
  Dirtier = true;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(abort(), "");
}

TEST(Cache, DISABLED_Broken) { FAIL(); }
TEST(Cache, Skipped) { GTEST_SKIP(); }

static void runInChild(const std::string &Test, const std::string &ChildsFault) {
  const std::string Program = "/proc/" + std::to_string(getpid()) + "/exe";
  // NOLINTNEXTLINE(bugprone-command-processor)
  const int Status = system(("FAULT=" + ChildsFault + " NESTED= " + Program + " --gtest_filter=" + Test).c_str());
  EXPECT_EQ(Status != 0, !ChildsFault.empty());
}

TEST(Cache, Second) {
  if (Fault == "child-dies")
    abort();
  const std::string Nested = setting("NESTED", "");
  if (!Nested.empty())
    runInChild(Nested == "other" ? "Cache.Victim" : "Cache.Second", Nested == "dying" ? "child-dies" : "");
  EXPECT_FALSE(Fault == "two-victims" && Dirty);
  EXPECT_TRUE(Fault != "redirect" || freopen("/dev/null", "w", stdout));
}

static void hang() {
  if (fork() == 0) {
    setsid();
    std::ofstream(setting("CHILDREN", ""), std::ios::app) << getpid() << "\n";
  }
  for (;;)
    pause();
}

TEST(Cache, Victim) {
  printf("no line end");
  if (Fault == "reopen")
    std::ofstream("/dev/stdout") << std::string(1 << 20, 'x');
  if (Fault == "alone" || Fault == "set-up-and-alone")
    FAIL() << "always";
  if (Fault == "untraceable") {
    std::string Status;
    std::getline(std::ifstream("/proc/self/status"), Status, '\0');
    ASSERT_NE(Status.find("TracerPid:\t0\n"), std::string::npos);
  }
  if (Fault == "hang-alone" || (Fault == "hang" && Dirty))
    hang();
  EXPECT_TRUE(Dirty || Fault != "needs");
  if (!Dirty)
    return;
  EXPECT_FALSE(Fault == "pair" || Fault == "two-victims") << "polluted";
  EXPECT_FALSE(Fault == "two" && Dirtier);
  EXPECT_FALSE(Fault == "flaky" && std::random_device()() % 2 == 0);
  if (Fault == "crash")
    abort();
  if (Fault == "exit")
    exit(0);
  if (Fault == "at-exit")
    atexit(abort);
}

struct Plain : testing::Test {
  void TestBody() override {}
};

int main(int argc, char **argv) {
  puts("These targets are initialised.\n  x86");
  testing::InitGoogleTest(&argc, argv);
  for (int Number = 10; Number < std::stoi(setting("SIZE", "40")); ++Number)
    testing::RegisterTest(("Group" + std::to_string(Number % 3)).c_str(),
                          (setting("STEM", "Test") + std::to_string(Number)).c_str(), nullptr, nullptr, "", 0,
                          [] { return new Plain; });
  if (Fault == "unshuffled")
    GTEST_FLAG_SET(shuffle, false);
  if (Fault == "filters" && !GTEST_FLAG_GET(list_tests))
    GTEST_FLAG_SET(filter, "-*Victim");
  if (setting("PRINTER", "") == "none") {
    auto &Listeners = testing::UnitTest::GetInstance()->listeners();
    delete Listeners.Release(Listeners.default_result_printer());
  }
  return RUN_ALL_TESTS();
}
