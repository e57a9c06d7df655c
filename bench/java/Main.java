import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;

/**
 * Runs one {@link Role} for bench/jvm.py: a line of input is a request, and gets a line in answer.
 * It exits at the end of its input, and at any thread's failure.
 */
final class Main {
    private Main() {}

    private static Role role(String name) {
        return switch (name) {
            case "sink" -> new Sink();
            case "java" -> new DualWrite(true);
            case "dual" -> new DualWrite(false);
            case "poller" -> new Poller();
            case "debezium" -> new DebeziumRelay();
            case "producer" -> new BulkProducer();
            case "consumer" -> new TableConsumer();
            case "capture" -> new TableCapture();
            case "writer" -> new MirrorWriter();
            case "reader" -> new TopicReader();
            case "jdbc" -> new JdbcSinkHost();
            default -> throw new IllegalArgumentException("no role " + name);
        };
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        PrintStream answers = System.out;
        System.setOut(System.err);
        Role role = role(arguments[0]);
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            List<String> words = List.of(line.split("\t"));
            answers.println(role.handle(words.get(0), words.subList(1, words.size())));
        }
        Runtime.getRuntime().halt(0);
    }
}
