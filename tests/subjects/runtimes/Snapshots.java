/** Has HotSpot write its map early, while it has code that is gone when it writes the map again at exit. */
public class Snapshots {
  public static void main(String[] arguments) throws Exception {
    for (int i = 0; i < 20000; i++) {
      String.format("%d", i);
    }
    new ProcessBuilder("jcmd", "" + ProcessHandle.current().pid(), "Compiler.perfmap").start().waitFor();
    for (long end = System.currentTimeMillis() + 1000; System.currentTimeMillis() < end; System.gc()) {
      for (int i = 0; i < 20000; i++) {
        String.format("%d %s", i, end);
      }
    }
  }
}
