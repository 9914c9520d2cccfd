#include "commands.hpp"

int main(int argc, char** argv) { return tensorhop::command::run(argc, argv); }
