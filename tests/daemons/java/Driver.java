import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.zookeeper.server.ServerCnxn;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * A cluster's ZooKeeper and its client. The daemons are other processes, which the test starts.
 *
 * <p>Prints "ok PORT", then answers each line of standard input with "ok ..." or "error ...".
 */
abstract class Driver {
  private static final int TICK_MS = 1000;
  /** So long that a slow server is never taken for dead; a closed socket ends a session. */
  private static final int SESSION_MS = 600_000;

  private ZooKeeperServer zooKeeper;
  private final NIOServerCnxnFactory listener = new NIOServerCnxnFactory();

  /** Runs one command; what it returns follows "ok". */
  abstract Object run(String command, String[] args) throws Exception;

  static String row(int number) {
    return String.format("row%08d", number);
  }

  static String value(String row) {
    return row.repeat(10);
  }

  /** Halts at the end, because ZooKeeper's threads would keep the process alive. */
  final void serve() {
    try {
      answerUntilEndOfInput();
    } catch (Exception | LinkageError e) {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    Runtime.getRuntime().halt(0);
  }

  private void answerUntilEndOfInput() throws Exception {
    PrintStream answers = System.out;
    System.setOut(System.err);

    File data = new File("zookeeper");
    zooKeeper = new ZooKeeperServer(data, data, TICK_MS);
    zooKeeper.setMinSessionTimeout(SESSION_MS);
    zooKeeper.setMaxSessionTimeout(SESSION_MS);
    listener.configure(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    listener.startup(zooKeeper);
    Executors.newSingleThreadScheduledExecutor()
        .scheduleWithFixedDelay(this::expireDisconnected, 0, 200, TimeUnit.MILLISECONDS);
    System.setProperty("cluster.zookeeper", "127.0.0.1:" + listener.getLocalPort());
    answers.println("ok " + listener.getLocalPort());

    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = commands.readLine()) != null; ) {
      answers.println(answer(line));
    }
  }

  private String answer(String line) {
    String[] words = line.split(" ");
    String[] args = Arrays.copyOfRange(words, 1, words.length);
    try {
      return "ok " + run(words[0], args);
    } catch (Exception e) {
      e.printStackTrace();
      return "error " + e.toString().replace('\n', ' ');
    }
  }

  /** Ends the sessions of killed servers, as their timeout would. */
  private void expireDisconnected() {
    Set<Long> sessions = new HashSet<>(zooKeeper.getZKDatabase().getSessions());
    for (ServerCnxn connection : listener.getConnections()) {
      sessions.remove(connection.getSessionId());
    }
    sessions.forEach(zooKeeper::expire);
  }
}
