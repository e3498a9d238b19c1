/* Usage: engine cycle|call FILE LEVEL COUNT. It is linked once with MLIR's engine and once with jitsan's.
 *
 * Prints the nanoseconds for one cycle of create, compile, call and destroy, or for one call of `main`, and then what
 * `main` returned. */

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

static int result;

/* Returns the time that the calls alone took. */
static double cycle(MlirModule module, int level, int calls) {
  MlirExecutionEngine engine = mlirExecutionEngineCreate(module, level, 0, NULL, false, false);
  mlirExecutionEngineInitialize(engine);
  void (*run)(void **) = mlirExecutionEngineLookupPacked(engine, mlirStringRefCreateFromCString("main"));
  const double start = now();
  for (int call = 0; call < calls; ++call)
    run((void *[]){&result});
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
  cycle(module, level, 1);

  const double start = now();
  for (int round = 0; strcmp(argv[1], "cycle") == 0 && round < count; ++round)
    cycle(module, level, 1);
  const double taken = strcmp(argv[1], "cycle") == 0 ? now() - start : cycle(module, level, count);
  printf("%f %d\n", taken / count, result);
}
