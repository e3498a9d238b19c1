// Forty tests that each load code through LLVM's GDB listener. Unless FIXED is set, one forgets to unregister.
// So does the kernel whose number is in LEAKY_KERNEL.

#include "../llvm/llvm_subject.h"

#include <gtest/gtest.h>

static void runCode(const std::string &Name, bool Unregisters) {
  const Arguments Setup(1, nullptr, 0);
  auto *Gdb = CREATE_LISTENER();
  const auto Code = std::make_unique<LoadedCode>(Name);
  const auto Key = reinterpret_cast<uint64_t>(Code.get());
  Gdb->notifyObjectLoaded(Key, *Code->Object, *Code->Info);
  EXPECT_EQ(reinterpret_cast<int (*)()>(Code->Loader.getSymbol(Name).getAddress())(), 0);
  if (Unregisters)
    Gdb->notifyFreeingObject(Key);
}

class Kernels : public testing::TestWithParam<int> {};
TEST_P(Kernels, Run) {
  const std::string Number = std::to_string(GetParam());
  runCode("kernel_" + Number, !getenv("LEAKY_KERNEL") || getenv("LEAKY_KERNEL") != Number);
}
INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::Range(0, 38));

TEST(Backend, Forgets) { runCode("forgotten", getenv("FIXED") != nullptr); }
TEST(Backend, Remembers) { runCode("remembered", true); }
