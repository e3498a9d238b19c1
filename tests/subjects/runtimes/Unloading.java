import java.lang.invoke.MethodHandles;
import java.util.function.IntUnaryOperator;

/** Spends a second in a class that is unloaded before the map is written, and another in one that stays. */
public class Unloading {
    public static class Work implements IntUnaryOperator {
        public int applyAsInt(int n) {
            return n < 2 ? n : applyAsInt(n - 1) + applyAsInt(n - 2);
        }
    }

    static void run(IntUnaryOperator work) {
        for (long start = System.nanoTime(); System.nanoTime() - start < 1_000_000_000L; ) {
            work.applyAsInt(27);
        }
    }

    static void runHidden() throws Exception {
        byte[] bytes = Unloading.class.getResourceAsStream("Unloading$Work.class").readAllBytes();
        Class<?> hidden = MethodHandles.lookup().defineHiddenClass(bytes, true).lookupClass();
        run((IntUnaryOperator) hidden.getConstructor().newInstance());
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("/tmp/perf-" + ProcessHandle.current().pid() + ".map");
        run(new Work());
        runHidden();
        System.gc();
    }
}
