# Prints the minimum seconds that rpart takes on a CSV file, and the leaf count of its 1-SE tree.
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = "")
control <- rpart::rpart.control(cp = as.numeric(arguments[3]), xval = 10)
seconds <- Inf
for (round in seq_len(as.integer(arguments[2]))) {
  seconds <- min(seconds, system.time(tree <- rpart::rpart(y ~ ., rows, control = control))[["elapsed"]])
}
cp_table <- tree$cptable
best_index <- which.min(cp_table[, "xerror"])
cat(seconds, 1 + min(cp_table[cp_table[, "xerror"] <= cp_table[best_index, "xerror"] + cp_table[best_index, "xstd"], "nsplit"]))
