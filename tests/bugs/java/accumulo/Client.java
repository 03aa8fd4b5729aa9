import org.apache.accumulo.core.client.BatchWriter;
import org.apache.accumulo.core.client.BatchWriterConfig;
import org.apache.accumulo.core.client.Connector;
import org.apache.accumulo.core.client.ZooKeeperInstance;
import org.apache.accumulo.core.client.security.tokens.PasswordToken;
import org.apache.accumulo.core.data.Mutation;
import org.apache.accumulo.core.security.Authorizations;

/** A client of Accumulo 1.6, for Java 8. Usage: Client STEP..., where any other word adds 500 rows. */
public final class Client {
  public static void main(String[] steps) throws Exception {
    Connector db = new ZooKeeperInstance("test", System.getProperty("host") + ":2181")
        .getConnector("root", new PasswordToken("test"));
    for (String step : steps) {
      switch (step) {
        case "create":
          db.tableOperations().create("t");
          break;
        case "flush":
          for (String table : new String[] {"t", "accumulo.metadata", "accumulo.root"}) {
            db.tableOperations().flush(table, null, null, true);
          }
          break;
        case "count":
          int rows = 0;
          for (Object row : db.createScanner("t", Authorizations.EMPTY)) {
            rows++;
          }
          System.out.println(rows);
          break;
        default:
          BatchWriter writer = db.createBatchWriter("t", new BatchWriterConfig());
          for (int number = 0; number < 500; number++) {
            Mutation row = new Mutation(step + number);
            row.put("family", "column", "value");
            writer.addMutation(row);
          }
          writer.close();
      }
    }
    Runtime.getRuntime().halt(0);
  }
}
