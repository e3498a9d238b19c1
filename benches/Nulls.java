// Usage: java Nulls THREADS THROWS. Each thread follows a null pointer so often, which HotSpot learns of by SIGSEGV.

import java.util.concurrent.atomic.AtomicInteger;

class Nulls {
  static int[] nothing;

  public static void main(String[] words) throws InterruptedException {
    final int each = Integer.parseInt(words[1]);
    final AtomicInteger caught = new AtomicInteger();
    final Thread[] threads = new Thread[Integer.parseInt(words[0])];
    for (int number = 0; number < threads.length; ++number) {
      threads[number] = new Thread(() -> {
        for (int turn = 0; turn < each; ++turn) {
          try {
            caught.addAndGet(nothing.length);
          } catch (NullPointerException expected) {
            caught.incrementAndGet();
          }
        }
      });
      threads[number].start();
    }
    for (Thread thread : threads)
      thread.join();
    System.out.println("caught " + caught);
  }
}
