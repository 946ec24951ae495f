import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.atomic.AtomicLong;

/** A server that needs its handler for SIGSEGV all the time: for each `null`, and to stop its threads. */
public class Busy {
    static final AtomicLong rounds = new AtomicLong(), wrong = new AtomicLong();

    static long sum(int[][] rows) {
        long sum = 0;
        for (int[] row : rows) {
            try {
                sum += row.length;
            } catch (NullPointerException absent) {
                sum += 1000;
            }
        }
        return sum;
    }

    static void compute() {
        for (;; rounds.incrementAndGet()) {
            int[][] rows = new int[100][];
            for (int index = 1; index < rows.length; index++) rows[index] = new int[index];
            if (sum(rows) != 5950) wrong.incrementAndGet();
            if (rounds.get() % 64 == 0) java.util.concurrent.locks.LockSupport.parkNanos(1000000);
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        for (int count = 0; count < 2; count++) {
            Thread thread = new Thread(Busy::compute);
            thread.setDaemon(true);
            thread.start();
        }
        System.out.printf("process job %d%nready%n", ProcessHandle.current().pid());
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null;) {
            for (long before = rounds.get(); rounds.get() == before;) Thread.sleep(1);
            System.out.println(line.equals("ping") ? "pong" : wrong.get() == 0 ? "ok" : "wrong data");
        }
    }
}
