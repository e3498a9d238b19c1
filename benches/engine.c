/* Usage: engine cycle|tiered|call|invoke FILE LEVEL COUNT. It is linked once with MLIR's engine and once with jitsan's.
 *
 * Prints the nanoseconds for one cycle of create, compile, call and destroy, or for one call of `main` by its address
 * or by its name, and then what `main` returned. `tiered` is a cycle that has tiers if the engine does. */

#include <jitsan.h>
#include <mlir-c/ExecutionEngine.h>
#include <mlir-c/RegisterEverything.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

#pragma weak jitsan_mlir_tiered_engine

static int result;
static const char *mode;

static MlirExecutionEngine create(MlirModule module, int level) {
  const jitsan_mlir_options options = {.level = level, .tells_debuggers = true};
  if (strcmp(mode, "tiered") == 0 && jitsan_mlir_tiered_engine)
    return (MlirExecutionEngine){jitsan_mlir_tiered_engine(module.ptr, &options)};
  return mlirExecutionEngineCreate(module, level, 0, NULL, false, false);
}

/* Returns the time that the calls alone took. */
static double cycle(MlirModule module, int level, int calls) {
  const MlirExecutionEngine engine = create(module, level);
  const MlirStringRef name = mlirStringRefCreateFromCString("main");
  const bool is_by_name = strcmp(mode, "invoke") == 0;
  mlirExecutionEngineInitialize(engine);
  void (*run)(void **) = mlirExecutionEngineLookupPacked(engine, name);
  const double start = now();
  for (int call = 0; call < calls; ++call)
    is_by_name ? (void)mlirExecutionEngineInvokePacked(engine, name, (void *[]){&result}) : run((void *[]){&result});
  const double taken = now() - start;
  mlirExecutionEngineDestroy(engine);
  return taken;
}

int main(int argc, char **argv) {
  if (argc != 5)
    return 2;
  MlirDialectRegistry dialects = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(dialects);
  MlirContext context = mlirContextCreateWithRegistry(dialects, false);
  MlirModule module = mlirModuleCreateParseFromFile(context, mlirStringRefCreateFromCString(argv[2]));
  const int level = atoi(argv[3]), count = atoi(argv[4]);
  mode = argv[1];
  const bool is_cycle = strcmp(mode, "cycle") == 0 || strcmp(mode, "tiered") == 0;
  cycle(module, level, 1);

  const double start = now();
  for (int round = 0; is_cycle && round < count; ++round)
    cycle(module, level, 1);
  const double taken = is_cycle ? now() - start : cycle(module, level, count);
  printf("%f %d\n", taken / count, result);
}
