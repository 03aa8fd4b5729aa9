import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.accumulo.core.client.Accumulo;
import org.apache.accumulo.core.client.AccumuloClient;
import org.apache.accumulo.core.client.BatchWriter;
import org.apache.accumulo.core.client.Scanner;
import org.apache.accumulo.core.client.admin.CompactionConfig;
import org.apache.accumulo.core.client.admin.TableOperations;
import org.apache.accumulo.core.data.Key;
import org.apache.accumulo.core.data.Mutation;
import org.apache.accumulo.core.data.Value;
import org.apache.hadoop.io.Text;

/** What the tests ask of Accumulo, through its public client. */
public final class AccumuloDriver extends Driver {
  private AccumuloClient client;

  public static void main(String[] args) {
    new AccumuloDriver().serve();
  }

  @Override
  Object run(String command, String[] args) throws Exception {
    if (client == null) {
      client = Accumulo.newClient()
          .to("test", System.getProperty("cluster.zookeeper")).as("root", "test").build();
    }
    TableOperations tables = client.tableOperations();
    String table = args[0];
    switch (command) {
      case "count" -> {
        return count(table);
      }
      case "create" -> tables.create(table);
      case "put" -> put(table, Integer.parseInt(args[1]), Integer.parseInt(args[2]));
      case "flush" -> tables.flush(table, null, null, true);
      case "compact" -> tables.compact(table, new CompactionConfig().setWait(true));
      case "split" -> tables.addSplits(
          table, new TreeSet<>(List.of(new Text(row(Integer.parseInt(args[1]))))));
      case "drop" -> tables.delete(table);
      default -> throw new IllegalArgumentException("unknown command " + command);
    }
    return "";
  }

  private void put(String table, int from, int to) throws Exception {
    try (BatchWriter writer = client.createBatchWriter(table)) {
      for (int number = from; number < to; number++) {
        Mutation mutation = new Mutation(row(number));
        mutation.put("cf", "q", value(row(number)));
        writer.addMutation(mutation);
      }
    }
  }

  /** Counts the rows that hold the value they were given. */
  private int count(String table) throws Exception {
    int intact = 0;
    try (Scanner rows = client.createScanner(table)) {
      for (Map.Entry<Key, Value> row : rows) {
        if (value(row.getKey().getRow().toString()).equals(row.getValue().toString())) {
          intact++;
        }
      }
    }
    return intact;
  }
}
