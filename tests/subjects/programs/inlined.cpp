// Two calls that are inlined into `outer`, which a panic may pass through.

namespace toys {

struct Caller {
  void (*Callee)();
  [[gnu::always_inline]] void call() const { Callee(); }
};

[[gnu::always_inline]] static inline void middle(void (*Callee)()) { Caller{Callee}.call(); }

} // namespace toys

extern "C" int outer(void (*Callee)()) {
  toys::middle(Callee);
  return 0;
}
