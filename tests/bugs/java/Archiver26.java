import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.Stoppable;
import org.apache.hadoop.hbase.backup.HFileArchiver;
import org.apache.hadoop.hbase.master.cleaner.DirScanPool;
import org.apache.hadoop.hbase.master.cleaner.HFileCleaner;
import org.apache.hadoop.hbase.master.cleaner.TimeToLiveHFileCleaner;

/** HBase 2.6 archives regions of one file each, while its cleaner runs. Usage: DIR REGIONS. */
public final class Archiver26 implements Stoppable {
  private volatile boolean isStopped;

  public static void main(String[] args) throws Exception {
    Configuration conf = HBaseConfiguration.create();
    conf.set("hbase.rootdir", "file://" + args[0]);
    conf.set("hbase.master.hfilecleaner.plugins", TimeToLiveHFileCleaner.class.getName());
    FileSystem fs = FileSystem.getLocal(conf);
    Path root = new Path(conf.get("hbase.rootdir"));
    Path table = new Path(root, "data/default/t");
    DirScanPool pool = DirScanPool.getHFileCleanerScanPool(conf);

    for (int number = 0; number < Integer.parseInt(args[1]); number++) {
      String name = String.format("%032x", number);
      var family = Files.createDirectories(Paths.get(args[0], "data/default/t", name, "cf"));
      Files.writeString(family.resolve(name), name);
      // With only this region to go through, the cleaner comes by as often as it can.
      Archiver26 turn = new Archiver26();
      Path destination = new Path(root, "archive/data/default/t/" + name);
      HFileCleaner cleaner = new HFileCleaner(1, turn, conf, fs, destination, pool);
      Thread cleaning = new Thread(() -> {
        while (!turn.isStopped) {
          cleaner.choreForTesting();
        }
      });
      cleaning.start();
      try {
        HFileArchiver.archiveRegion(conf, fs, root, table, new Path(table, name));
      } catch (IOException gaveUp) {
        gaveUp.printStackTrace();
      }
      turn.stop("the region is done");
      cleaning.join();
      cleaner.cleanup();
    }
    Runtime.getRuntime().halt(0);
  }

  @Override
  public void stop(String why) {
    isStopped = true;
  }

  @Override
  public boolean isStopped() {
    return isStopped;
  }
}
