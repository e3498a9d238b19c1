// Virtual bases, thunks, casts and pointers to members.

#include <cstdio>
#include <typeinfo>

struct Base {
  virtual ~Base() = default;
  virtual int number() const { return 0; }
};

struct Left : virtual Base {
  int Padding = 1;
};

struct Right : virtual Base {
  int number() const override { return 2; }
};

struct Both final : Left, Right {
  int number() const override { return Padding + Right::number(); }
};

int main() {
  const Both Whole;
  const Base *volatile Seen = &Whole;
  const Base &Object = *Seen;
  int (Base::*const Member)() const = &Base::number;
  printf("%d %d %s\n", (Object.*Member)(), dynamic_cast<const Left &>(Object).Padding, typeid(Object).name());
}
