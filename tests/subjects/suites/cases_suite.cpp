// A suite of 200 test cases for doctest, or for Catch2 if CATCH is its version. FAULT says what is wrong with it.

#if CATCH == 3
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#elif CATCH == 2
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#else
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#define SECTION SUBCASE
#endif

#include <dlfcn.h>
#include <iostream>

static const std::string Fault = getenv("FAULT") ? getenv("FAULT") : "";
static bool Dirty, Dirtier;

static void runFunction(const char *Name, bool Unregisters) {
  if (Fault == "leak")
    reinterpret_cast<void (*)(const char *, int)>(dlsym(dlopen(getenv("JIT"), RTLD_NOW), "run_function"))(Name,
                                                                                                          Unregisters);
}

TEST_CASE("polluter") {
  Dirty = true;
  runFunction("forgotten", false);
}

TEST_CASE("-~odd, [name] \"with\" a * and a \\ <é>") { Dirtier = true; }

TEST_CASE("the victim") {
  std::cout << "<TestCase name=\"none\">, and no line end";
  runFunction("remembered", true);
  SECTION("first") { CHECK((Fault != "needs" || Dirty)); }
  SECTION("second") {
    INFO("polluted");
    CHECK_FALSE((Fault == "pair" && Dirty));
    CHECK_FALSE((Fault == "odd" && Dirtier));
  }
  if (Fault == "crash" && Dirty)
    abort();
  if (Fault == "exit" && Dirty)
    _Exit(0);
}

#ifdef CATCH
TEST_CASE("expected to fail", "[!shouldfail]") { CHECK(Fault == "none"); }
TEST_CASE("hidden", "[.]") { CHECK(Fault == "none"); }
#else
TEST_CASE("expected to fail" * doctest::should_fail()) { throw 1; }
TEST_CASE("hidden" * doctest::skip()) { CHECK(Fault == "none"); }
#endif

#define ONE(Name)                                                                                                      \
  TEST_CASE("plain " Name) {}
#define SEVEN(Name) ONE(Name "0") ONE(Name "1") ONE(Name "2") ONE(Name "3") ONE(Name "4") ONE(Name "5") ONE(Name "6")
#define FORTY_NINE(Name)                                                                                               \
  SEVEN(Name "0") SEVEN(Name "1") SEVEN(Name "2") SEVEN(Name "3") SEVEN(Name "4") SEVEN(Name "5") SEVEN(Name "6")
FORTY_NINE("0")
FORTY_NINE("1")
FORTY_NINE("2")
FORTY_NINE("3")

int main(int argc, char **argv) {
  if (Fault == "noisy")
    std::cout << "the targets are initialised\n";
  if (Fault == "deaf")
    argc = 1;
#ifdef CATCH
  Catch::Session Session;
  int Level = 0;
#if CATCH == 3
  using Catch::Clara::Opt;
#else
  using Catch::clara::Opt;
#endif
  Session.cli(Session.cli() | Opt(Level, "level")["--optimisation-level-of-the-backend"]("an option of its own"));
  return Session.run(argc, argv);
#else
  doctest::Context Context(argc, argv);
  if (Fault == "sorted")
    Context.setOption("order-by", "name");
  return Context.run();
#endif
}
