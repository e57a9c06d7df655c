import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Each database transaction lies within a Pulsar transaction, or is followed by a plain send. */
final class DualWrite extends Role {
    /** A rate of zero means as fast as possible. */
    private record Load(int clients, double seconds, double rate, int keys, String padding) {}

    private final boolean inTransaction;
    private Producer<byte[]> producer;

    DualWrite(boolean inTransaction) {
        this.inTransaction = inTransaction;
    }

    @Override
    void open(List<String> topics) throws PulsarClientException {
        // Each thread waits for its one message, which a batch would only delay.
        producer = producerFor(topics.get(0)).enableBatching(false).create();
    }

    @Override
    long perform(String request, List<String> arguments) throws Exception {
        if (!request.equals("run")) {
            return super.perform(request, arguments);
        }
        Load load = new Load(
                Integer.parseInt(arguments.get(0)),
                Double.parseDouble(arguments.get(1)),
                Double.parseDouble(arguments.get(2)),
                Integer.parseInt(arguments.get(3)),
                arguments.get(4));
        CyclicBarrier connected = new CyclicBarrier(load.clients());
        List<Thread> threads = new ArrayList<>();
        while (threads.size() < load.clients()) {
            threads.add(new Thread(() -> work(load, connected)));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        return 0;
    }

    private void work(Load load, CyclicBarrier connected) {
        try (Connection database = connect();
                PreparedStatement insert =
                        database.prepareStatement("INSERT INTO orders(body) VALUES (?)")) {
            connected.await();
            long due = System.nanoTime();
            long end = due + (long) (load.seconds() * 1e9);
            while (true) {
                due += pause(load);
                if (Math.max(due, System.nanoTime()) >= end) {
                    return;
                }
                LockSupport.parkNanos(due - System.nanoTime());
                transact(load, database, insert);
            }
        } catch (Exception error) {
            Main.fail(error);
        }
    }

    /** Nanoseconds between two starts of one client: a Poisson process, as with pgbench --rate. */
    private static long pause(Load load) {
        double mean = load.rate() == 0 ? 0 : 1e9 * load.clients() / load.rate();
        return (long) (mean * ThreadLocalRandom.current().nextExponential());
    }

    private void transact(Load load, Connection database, PreparedStatement insert)
            throws Exception {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        long token = random.nextLong(Long.MAX_VALUE);
        String payload = token + " " + now() + " " + load.padding();
        String key = "k" + random.nextInt(load.keys());
        byte[] value = payload.getBytes(StandardCharsets.UTF_8);
        Transaction transaction = inTransaction ? begin() : null;
        insert.setString(1, token + " " + load.padding());
        insert.executeUpdate();
        if (inTransaction) {
            producer.newMessage(transaction).key(key).value(value).send();
            database.commit();
            transaction.commit().get();
        } else {
            database.commit();
            producer.newMessage().key(key).value(value).send();
        }
    }
}
