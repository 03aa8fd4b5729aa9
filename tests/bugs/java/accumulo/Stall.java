import java.io.File;
import java.util.concurrent.locks.LockSupport;
import org.apache.log4j.varia.NullAppender;
import org.apache.log4j.spi.LoggingEvent;

/** Holds the collector between its scan and its deletes, as a long pause of its JVM would. */
public final class Stall extends NullAppender {
  @Override
  public void doAppend(LoggingEvent event) {
    File sign = new File("stalled");
    if (event.getRenderedMessage().contains("log entries scanned") && sign.mkdir()) {
      while (sign.exists()) {
        LockSupport.parkNanos(20_000_000);
      }
    }
  }
}
