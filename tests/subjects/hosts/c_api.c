/* Uses every function of the C library, rightly and wrongly. It prints the first check that fails. */

#include "jitsan.h"

#include <mlir-c/ExecutionEngine.h>
#include <mlir-c/RegisterEverything.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, __LINE__)
#define S mlirStringRefCreateFromCString

static void check(bool holds, int line) {
  if (!holds) {
    printf("line %d: %s\n", line, jitsan_last_error());
    exit(1);
  }
}

static bool blames(const char *cause) { return strstr(jitsan_last_error(), cause) != NULL; }

static void registry(void) {
  static const char code[16], data[] = "for a custom reader";
  const uint64_t address = 1;
  const jitsan_image image = {data, sizeof data, NULL, 0}, null = {NULL, 1, NULL, 0}, huge = {data, SIZE_MAX, NULL, 0},
                     not_elf = {data, sizeof data, &address, 1};
  jitsan_key key, other;
  CHECK(jitsan_register(&image, &key) == JITSAN_OK);
  CHECK(jitsan_register_function("f", code, sizeof code, &other) == JITSAN_OK);
  CHECK(jitsan_count() == 2 && jitsan_verify() == JITSAN_OK);
  CHECK(jitsan_unregister(key) == JITSAN_OK && jitsan_unregister(other) == JITSAN_OK);
  CHECK(jitsan_unregister(key) == JITSAN_STALE_KEY && blames("already been unregistered"));
  CHECK(jitsan_unregister(0) == JITSAN_UNKNOWN_KEY);

  const jitsan_image *bad[] = {NULL, &null, &huge, &not_elf};
  for (int i = 0; i < 4; ++i)
    CHECK(jitsan_register(bad[i], &key) == JITSAN_INVALID_ARGUMENT && key == 0 &&
          jitsan_notify_object_loaded(1, bad[i], NULL) == JITSAN_INVALID_ARGUMENT);
  CHECK(jitsan_register(&image, NULL) == JITSAN_INVALID_ARGUMENT && blames("key is null"));
  CHECK(jitsan_register_function(NULL, code, 1, &key) == JITSAN_INVALID_ARGUMENT);

  jitsan_loaded first, second;
  CHECK(jitsan_notify_object_loaded(7, &image, &first) == JITSAN_OK && first.reused == 0);
  CHECK(jitsan_notify_object_loaded(7, &image, &second) == JITSAN_OK && second.reused == first.key);
  for (int i = 0; i < 3; ++i)
    CHECK(jitsan_notify_freeing_object(7) == (i < 2 ? JITSAN_OK : JITSAN_UNKNOWN_KEY));
  CHECK(jitsan_count() == 0);
}

static const char source[] =
    "llvm.func @twice(i32) -> i32\n"
    "llvm.func @printI64(i64)\n"
    "llvm.mlir.global_ctors ctors = [@start], priorities = [0 : i32], data = [#llvm.zero]\n"
    "llvm.func @start() { %0 = llvm.mlir.constant(1 : i64) : i64 llvm.call @printI64(%0) : (i64) -> () llvm.return }\n"
    "llvm.func @f(%a: i32) -> i32 { %0 = llvm.call @twice(%a) : (i32) -> i32 llvm.return %0 : i32 }\n"
    "llvm.func @_mlir_ciface_f(%a: i32) -> i32 { %0 = llvm.call @f(%a) : (i32) -> i32 llvm.return %0 : i32 }";

static int twice(int number) { return 2 * number; }

static void refusals(MlirExecutionEngine engine, const char *cause) {
  CHECK(!mlirExecutionEngineLookup(engine, S("f")) && blames(cause));
  CHECK(!mlirExecutionEngineLookupPacked(engine, S("f")));
  CHECK(mlirLogicalResultIsFailure(mlirExecutionEngineInvokePacked(engine, S("f"), NULL)));
  mlirExecutionEngineInitialize(engine);
  mlirExecutionEngineRegisterSymbol(engine, S("twice"), (void *)twice);
  mlirExecutionEngineDumpToObjectFile(engine, S("never.o"));
  mlirExecutionEngineDestroy(engine);
  CHECK(blames(cause));
}

/* `library` has one letter too many at its end, which the length that is given leaves out. */
static void engine(const char *library) {
  MlirDialectRegistry dialects = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(dialects);
  MlirContext context = mlirContextCreateWithRegistry(dialects, false);
  MlirModule module = mlirModuleCreateParse(context, S(source));
  const MlirStringRef path = {library, strlen(library) - 1};
  MlirExecutionEngine engine = mlirExecutionEngineCreate(module, 2, 1, &path, true, false);
  CHECK(!mlirExecutionEngineIsNull(engine) && jitsan_mlir_engines_created() == 1);

  CHECK(!mlirExecutionEngineCreate((MlirModule){NULL}, 2, 0, NULL, false, false).ptr && blames("module is null"));
  CHECK(!mlirExecutionEngineCreate(module, 4, 0, NULL, false, false).ptr && blames("level is 4"));
  CHECK(!mlirExecutionEngineCreate(module, 2, 1, NULL, false, false).ptr && blames("paths is null"));
  MlirModule unlowered = mlirModuleCreateParse(context, S("\nfunc.func @g() { return }"));
  CHECK(!mlirExecutionEngineCreate(unlowered, 2, 0, NULL, false, false).ptr && blames(":2:1: `func.func`"));
  mlirModuleDestroy(unlowered);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(dialects);

  CHECK(!mlirExecutionEngineLookup(engine, S("f")) && blames("missing twice"));
  mlirExecutionEngineRegisterSymbol(engine, S("twice"), (void *)twice);
  mlirExecutionEngineInitialize(engine);
  int argument = 21, result = 0;
  void *arguments[] = {&argument, &result};
  CHECK(mlirLogicalResultIsSuccess(mlirExecutionEngineInvokePacked(engine, S("f"), arguments)) && result == 42);
  CHECK(mlirLogicalResultIsFailure(mlirExecutionEngineInvokePacked(engine, S("f"), NULL)) && blames("arguments"));
  CHECK(!mlirExecutionEngineLookup(engine, (MlirStringRef){NULL, 1}) && blames("name is null"));
  argument = 4;
  ((void (*)(void **))mlirExecutionEngineLookupPacked(engine, S("f")))(arguments);
  CHECK(result == 8 && ((int (*)(int))mlirExecutionEngineLookup(engine, S("f")))(5) == 10);
  CHECK(mlirExecutionEngineLookup(engine, S("twice")) == (void *)twice && mlirExecutionEngineLookup(engine, S("free")));
  mlirExecutionEngineDumpToObjectFile(engine, S("dumped.o"));
  CHECK(jitsan_count() == 1);
  mlirExecutionEngineDestroy(engine);
  CHECK(jitsan_count() == 0);

  refusals(engine, "has been destroyed");
  refusals((MlirExecutionEngine){NULL}, "engine is null");
}

int main(int argc, char **argv) {
  CHECK(argc == 2 && !*jitsan_last_error());
  registry();
  engine(argv[1]);
  puts(" done");
}
