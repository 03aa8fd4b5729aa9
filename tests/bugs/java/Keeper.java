import java.io.File;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.server.PurgeTxnLog;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * A ZooKeeper server with its client. Usage: Keeper DIR STEP..., where a number adds that many
 * nodes. It prints how many there are in the end, or 0 if the server does not start.
 */
public final class Keeper {
  public static void main(String[] args) {
    int nodes = 0;
    try {
      nodes = run(new File(args[0]), java.util.List.of(args).subList(1, args.length));
    } catch (Exception e) {
      e.printStackTrace();
    }
    System.out.println(nodes);
    Runtime.getRuntime().halt(0);
  }

  private static int run(File dir, Iterable<String> steps) throws Exception {
    ZooKeeperServer server = new ZooKeeperServer(dir, dir, 30_000);
    InetSocketAddress anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    ServerCnxnFactory listener = ServerCnxnFactory.createFactory(anyPort, 1);
    listener.startup(server);
    ZooKeeper client = new ZooKeeper("127.0.0.1:" + listener.getLocalPort(), 600_000, event -> {});
    for (String step : steps) {
      switch (step) {
        // With no new log, as when a follower has caught up with its leader.
        case "snapshot" -> server.takeSnapshot();
        case "roll" -> server.getZKDatabase().rollLog();
        // What `autopurge` calls.
        case "purge" -> PurgeTxnLog.purge(dir, dir, 3);
        default -> {
          for (int left = Integer.parseInt(step); left > 0; left--) {
            client.create("/n", null, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_SEQUENTIAL);
          }
        }
      }
    }
    // Not counting the built-in /zookeeper.
    return client.getChildren("/", false).size() - 1;
  }
}
