// Gives one key twice to a listener that aborts on that, as an LLVM with assertions does.

#include "toy_listener.h"

int main() {
  auto *Listener = llvm::JITEventListener::createGDBRegistrationListener();
  Listener->notifyObjectLoaded(0x5555);
  Listener->notifyObjectLoaded(0x5555);
}
