// Prints the minimum seconds that Weka's J48 takes on an ARFF file in a warm JVM, and its number of leaves.
import java.io.BufferedReader;
import java.io.FileReader;
import weka.classifiers.trees.J48;
import weka.core.Instances;

public class TimeJ48 {
    public static void main(String[] arguments) throws Exception {
        Instances rows = new Instances(new BufferedReader(new FileReader(arguments[0])));
        rows.setClassIndex(rows.numAttributes() - 1);
        Instances warmUpRows = new Instances(rows, 0, Math.min(5000, rows.numInstances()));
        for (long deadline = System.nanoTime() + 3_000_000_000L; System.nanoTime() < deadline; ) {
            new J48().buildClassifier(warmUpRows);
        }
        double minSeconds = Double.MAX_VALUE;
        J48 tree = null;
        for (int round = 0; round < Integer.parseInt(arguments[1]); round++) {
            tree = new J48();
            long start = System.nanoTime();
            tree.buildClassifier(rows);
            minSeconds = Math.min(minSeconds, (System.nanoTime() - start) / 1e9);
        }
        System.out.println(minSeconds + " " + tree.measureNumLeaves());
    }
}
