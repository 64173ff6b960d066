"""The words of synthetic prompts. They are so common that most tokenizers give each one token. Pure."""

_TEXT = """
about above act add after again age air all also and answer any area arm art ask back bad ball bank base bed
before begin best better big black block blue board boat body book born both box boy break bring build
business but buy call can car card care case cat cause center change check child city class clean clear
close cloud code cold color come common cook copy cost count country course cover cross current cut dark
data date day dead deal deep design dog door down draw dream drive drop each early earth east easy edge end
energy even event ever every eye face fact fall family far fast father feed feel few field figure file fill
film final find fine fire first fish fit five flat floor flow fly follow food foot force form four free
friend from front full fun game gas get girl give glass gold good great green ground group grow half hand
happy hard have head health heart heat heavy help here high history hit hold home hope horse hot hour house
human ice image inside iron issue item job join just keep key kind king know land language large last late
law lead learn left letter level life light like line link list little live local lock long look love low
machine made main make man many map mark market master match mean member memory metal middle might mind
model money month moon more most mother move much music must name near need never new news next night north
note now number off office often oil old once one only open order other out over own page paper park part
party pass past path pay people person pick picture piece place plan plant play point poor port position
power press price print problem program public pull push put question quick race radio rain range rate read
ready real reason record red report rest result rich right ring river road rock room root round rule run
safe same save say scale school science score screen sea season second see self send service set seven shape
share ship shop short show side sign simple six size sky sleep slow small snow social soft some song sound
source south space special speed spring square stand star start state station step still stock stone stop
store storm story street strong study style sun system table take talk task team tell term test than that
then thing think three time today top total touch town track trade train travel tree true try turn two type
under unit use value very video view voice wait walk wall want war watch water wave way week weight well
west what wheel when where white wide wild will wind window with woman wood word work world write year
yellow young
"""
WORDS = _TEXT.split()
