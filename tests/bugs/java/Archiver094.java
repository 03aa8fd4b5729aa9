import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.Stoppable;
import org.apache.hadoop.hbase.backup.HFileArchiver;
import org.apache.hadoop.hbase.master.cleaner.HFileCleaner;

/** HBase 0.94 archives regions of one file each, while its cleaner runs. Usage: DIR REGIONS. */
public final class Archiver094 implements Stoppable {
  private static volatile Path destination;

  public static void main(String[] args) throws Exception {
    Configuration conf = HBaseConfiguration.create();
    FileSystem fs = FileSystem.getLocal(conf);
    Path root = new Path("file://" + args[0]);
    Path table = new Path(root, "t");
    destination = new Path(root, ".archive");
    HFileCleaner cleaner = new HFileCleaner(1, new Archiver094(), conf, fs, destination);
    Thread cleaning = new Thread(() -> {
      while (true) {
        try {
          cleaner.checkAndDeleteDirectory(destination);
        } catch (Exception lostTheRace) {
          // Its chore logs this, and tries again.
        }
      }
    });
    cleaning.setDaemon(true);
    cleaning.start();

    for (int number = 0; number < Integer.parseInt(args[1]); number++) {
      String name = String.format("%032x", number);
      Files.writeString(Files.createDirectories(Paths.get(args[0], "t", name, "cf")).resolve(name), name);
      destination = new Path(root, ".archive/t/" + name);
      try {
        archive(conf, fs, root, table, new Path(table, name));
      } catch (java.lang.reflect.InvocationTargetException gaveUp) {
        gaveUp.getCause().printStackTrace();
      }
    }
  }

  /** The fix took away the first parameter. */
  private static void archive(Object... all) throws ReflectiveOperationException {
    for (var method : HFileArchiver.class.getMethods()) {
      int count = method.getParameterCount();
      if (method.getName().equals("archiveRegion") && count > 3) {
        method.invoke(null, java.util.Arrays.copyOfRange(all, all.length - count, all.length));
      }
    }
  }

  @Override
  public void stop(String why) {}

  @Override
  public boolean isStopped() {
    return false;
  }
}
