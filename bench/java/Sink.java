import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/**
 * The consumer that times every sender. Of each message it notes the token and the stamp with which
 * the payload begins, and the time of arrival. bench/arrivals.py judges them.
 */
final class Sink extends Role {
    private static final int FIELDS = 3;

    private Consumer<byte[]> consumer;
    private Thread receiver;
    private volatile boolean closing;
    private long[] notes = new long[FIELDS << 20];
    private int used;

    @Override
    void open(List<String> topics) throws PulsarClientException {
        consumer = client.newConsumer()
                .topics(topics)
                .subscriptionName("sink")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Latest)
                .receiverQueueSize(20_000)
                .subscribe();
        closing = false;
        receiver = new Thread(this::receive);
        receiver.start();
    }

    @Override
    void close() throws Exception {
        closing = true;
        receiver.interrupt();
        receiver.join();
        consumer.unsubscribe();
    }

    @Override
    long perform(String request, List<String> arguments) throws Exception {
        return switch (request) {
            case "await" -> await(Integer.parseInt(arguments.get(0)));
            case "collect" -> collect(Path.of(arguments.get(0)));
            default -> super.perform(request, arguments);
        };
    }

    private void receive() {
        try {
            while (!closing) {
                Message<byte[]> message = consumer.receive();
                note(message.getData(), now());
            }
        } catch (PulsarClientException error) {
            if (!closing) {
                Main.fail(error);
            }
        }
    }

    private synchronized void note(byte[] payload, long arrival) {
        if (used == notes.length) {
            notes = Arrays.copyOf(notes, 2 * used);
        }
        int position = 0;
        for (int field = 0; field < FIELDS - 1; field++, position++) {
            long number = 0;
            for (; position < payload.length && payload[position] != ' '; position++) {
                number = 10 * number + payload[position] - '0';
            }
            notes[used++] = number;
        }
        notes[used++] = arrival;
    }

    private synchronized int count() {
        return used / FIELDS;
    }

    /** Returns how many have arrived, once that is enough or no more come. */
    private int await(int wanted) throws InterruptedException {
        int seen = 0;
        long lastProgress = System.nanoTime();
        while (seen < wanted
                && System.nanoTime() - lastProgress < TimeUnit.SECONDS.toNanos(PATIENCE)) {
            Thread.sleep(20);
            if (count() > seen) {
                seen = count();
                lastProgress = System.nanoTime();
            }
        }
        return seen;
    }

    /** Moves the notes so far into a file. */
    private synchronized int collect(Path file) throws IOException {
        ByteBuffer bytes = ByteBuffer.allocate(used * Long.BYTES).order(ByteOrder.nativeOrder());
        bytes.asLongBuffer().put(notes, 0, used);
        Files.write(file, bytes.array());
        int collected = count();
        used = 0;
        return collected;
    }
}
