// `std::string` has members that exist only as `available_externally` bodies, which must be inlined.

#include <cstdio>
#include <string>

int main(int Count, char **Words) {
  std::string Joined;
  for (int Index = 1; Index < Count; ++Index)
    Joined += std::string(Words[Index]) + " is long enough for the heap; ";
  puts(Joined.substr(2).c_str());
}
